package sidecar

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/check"
	"github.com/berth/berth/internal/predict"
	"github.com/berth/berth/internal/workload"
)

// Drain lets a pod that is stopped finish requests of up to this length, on any server. It only ever raises a time.
//
// Without Knative, a preStop sleep holds SIGTERM back while routers catch up and the requests end, and the grace period and
// Istio's terminationDrainDuration outlast that. A server that is told to drain for as long, as vLLM is by --shutdown-timeout,
// sleeps only for the routers. On Knative, whose queue-proxy drains, the revision's timeout takes the place of the first two.
func (b TuningBuilder) Drain(longestRequest time.Duration) TuningBuilder {
	b.t.drain = longestRequest
	return b
}

const longestDrain = 24 * time.Hour

// These are seconds.
const (
	// routerDelay is the time in which a stopping pod may still get new requests.
	routerDelay = 10
	// exitTime is what a server gets to exit after its last request.
	exitTime = 5
	// queueDelay is the time for which Knative's queue-proxy goes on taking requests.
	queueDelay = 30
)

var (
	drainPath    = predict.SettingPath("drain")
	shutdownFlag = regexp.MustCompile(`--shutdown[-_]timeout[= ]+["']?(\d+)`)
	sleepCommand = regexp.MustCompile(`^(?:\S*sh -c )?(?:\S*/)?sleep (\d+)s?$`)
)

func (e *edit) writeDrain() {
	request := int64((e.drain + time.Second - 1) / time.Second)
	var lasts int64
	if e.w.Has().QueueProxy {
		lasts = e.drainByQueue(request)
	} else {
		lasts = e.drainByHook(request)
	}
	annotations := e.w.Template.Annotations
	drain, given := predict.ReadDrain(annotations[predict.ProxyConfigKey])
	own := int64(drain / time.Second)
	if e.w.InjectsIstio(e.settings()) && e.raises(e.paths.Annotation(predict.ProxyConfigKey), own, given, lasts) {
		config, problem := predict.WithDrain(annotations[predict.ProxyConfigKey], lasts, e.paths)
		if problem != nil {
			e.Fail(problem)
		}
		annotations[predict.ProxyConfigKey] = config
	}
}

// raises reports whether a time of the workload is to be replaced by a longer one, and says so if it was given.
func (e *edit) raises(path *field.Path, own int64, given bool, needed int64) bool {
	switch {
	case own >= needed:
		return false
	case given && e.keepOwn:
		e.add(CodeShadowed, path, "remove it, or raise it", "its %d s stay, and are less than the %d s that %s needs", own, needed, drainPath)
		return false
	case given:
		e.add(CodeOwnValueReplaced, path, "to let workloads keep theirs, set sidecar.keepOwn", "the workload's %d s are replaced by %d s, from %s", own, needed, drainPath)
	}
	return true
}

// drainByQueue returns how long after its SIGTERM the pod may have a request. Knative makes the timeout the grace period.
func (e *edit) drainByQueue(request int64) int64 {
	settings, needed := e.settings(), request+routerDelay
	own := ptr.Deref(e.w.TimeoutSeconds, int(settings.Timeout))
	switch path := e.paths.Input(check.InputTimeout); {
	case int64(own) >= needed:
	case needed > int64(settings.MaxTimeout):
		e.Fail(field.Invalid(drainPath, e.drain.String(), fmt.Sprintf("needs a timeout of %d s, and Knative's max-revision-timeout-seconds is %v", needed, settings.MaxTimeout)))
	// Knative's webhook fills the default in.
	case e.raises(path, int64(own), own != int(settings.Timeout), needed):
		e.w.TimeoutSeconds = ptr.To(int(needed))
	}
	return request + queueDelay
}

// drainByHook is drainByQueue for pods that have no queue-proxy.
func (e *edit) drainByHook(request int64) int64 {
	spec, index := &e.w.Template.Spec, e.w.Model()
	if index < 0 {
		return 0
	}
	spec.Containers = slices.Clone(spec.Containers)
	server, path := &spec.Containers[index], e.paths.Container(index)
	sleep, afterSignal := routerDelay+request, shutdownTimeoutOf(server)
	if afterSignal >= request {
		sleep = routerDelay
	} else if isVLLM(server) {
		e.add(CodeServerDoesNotDrain, path.Child("args"), fmt.Sprintf("from vLLM v0.18, give it --shutdown-timeout=%d, and a pod exits with its last request", request),
			"vLLM aborts its requests at SIGTERM, so each stopping pod sleeps for %d s, and keeps its GPU for as long", sleep)
	}

	hook := ptr.Deref(server.Lifecycle, corev1.Lifecycle{})
	switch own, isSleep := sleepOf(hook.PreStop); {
	case hook.PreStop != nil && !isSleep:
		e.add(CodeShadowed, path.Child("lifecycle", "preStop"), fmt.Sprintf("make it last %d s, or remove it", sleep), "the workload's own hook stays, in place of the sleep that %s needs", drainPath)
	case e.raises(path.Child("lifecycle", "preStop"), own, isSleep, sleep):
		hook.PreStop = sleepFor(sleep, e.settings().HasSleepAction)
		server.Lifecycle = &hook
	default:
		sleep = own
	}

	lasts := sleep + afterSignal
	grace := ptr.Deref(spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	// The API server fills the default in.
	isGiven := grace != corev1.DefaultTerminationGracePeriodSeconds
	if e.raises(e.paths.Spec("terminationGracePeriodSeconds"), grace, isGiven, lasts+exitTime) {
		spec.TerminationGracePeriodSeconds = ptr.To(lasts + exitTime)
	}
	return lasts
}

func commandLineOf(server *corev1.Container) string {
	return strings.Join(slices.Concat(server.Command, server.Args), " ")
}

func isVLLM(server *corev1.Container) bool {
	return strings.Contains(strings.ToLower(server.Image+" "+commandLineOf(server)), "vllm")
}

// shutdownTimeoutOf returns for how long a server is told to finish its requests after SIGTERM, or 0.
func shutdownTimeoutOf(server *corev1.Container) int64 {
	return secondsIn(shutdownFlag, commandLineOf(server))
}

func secondsIn(pattern *regexp.Regexp, text string) int64 {
	match := pattern.FindStringSubmatch(text)
	if match == nil {
		return 0
	}
	seconds, _ := strconv.ParseInt(match[1], 10, 32) // One that is too large becomes the largest.
	return seconds
}

// sleepOf returns the length of a hook that does nothing but sleep.
func sleepOf(hook *corev1.LifecycleHandler) (seconds int64, isSleep bool) {
	switch {
	case hook == nil:
		return 0, false
	case hook.Sleep != nil:
		return hook.Sleep.Seconds, true
	case hook.Exec != nil:
		command := strings.TrimSpace(strings.Join(hook.Exec.Command, " "))
		return secondsIn(sleepCommand, command), sleepCommand.MatchString(command)
	}
	return 0, false
}

func sleepFor(seconds int64, hasSleepAction bool) *corev1.LifecycleHandler {
	if hasSleepAction {
		return &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: seconds}}
	}
	return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"sleep", strconv.FormatInt(seconds, 10)}}}
}

// saveDrain writes into an object what writeDrain has changed beside the annotations.
func saveDrain(t workload.Template, before, after *predict.Workload) {
	if after.TimeoutSeconds != before.TimeoutSeconds {
		t.Timeout().Set(*after.TimeoutSeconds)
	}
	if grace := after.Template.Spec.TerminationGracePeriodSeconds; grace != before.Template.Spec.TerminationGracePeriodSeconds {
		t.Spec.Field("terminationGracePeriodSeconds").Set(*grace)
	}
	for i, container := range after.Template.Spec.Containers {
		if container.Lifecycle != before.Template.Spec.Containers[i].Lifecycle {
			t.Containers()[i].Field("lifecycle", "preStop").Set(container.Lifecycle.PreStop)
		}
	}
}

// proxyDrain finds a pod that has been given time to finish its requests, behind a proxy that has not.
func (r *report) proxyDrain(w *predict.Workload, p *predict.Prediction) {
	grace := ptr.Deref(w.Template.Spec.TerminationGracePeriodSeconds, 0)
	if !p.Istio || p.Has.QueueProxy || p.Settings.ProxyOutlivesPod || grace <= corev1.DefaultTerminationGracePeriodSeconds {
		return
	}
	// One that is given is the user's own measure of the longest request.
	if drain, given := predict.ReadDrain(w.Template.Annotations[predict.ProxyConfigKey]); !given {
		r.add(CodeProxyStopsEarly, r.paths.Spec("terminationGracePeriodSeconds"), "set "+drainPath.String()+" to the longest request, or make the proxy a native sidecar",
			"the pod has %d s to stop, but Istio's terminationDrainDuration ends its proxy, and the open requests, after %s", grace, drain)
	}
}

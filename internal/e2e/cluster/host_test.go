package cluster_test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/berth/berth/rollout/driver"
)

// userWith returns the config of a new user, who has exactly these rights in the sandbox and in the cluster.
func (s *sandbox) userWith(suffix string, inNamespace, inCluster []rbacv1.PolicyRule) *rest.Config {
	user := s.namespace + "-" + suffix
	global, local, subjects := metav1.ObjectMeta{Name: user}, metav1.ObjectMeta{Name: user, Namespace: s.namespace}, []rbacv1.Subject{{Kind: "User", Name: user}}
	s.create(&rbacv1.ClusterRole{ObjectMeta: global, Rules: inCluster})
	s.create(&rbacv1.ClusterRoleBinding{ObjectMeta: global, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: user}})
	s.create(&rbacv1.Role{ObjectMeta: local, Rules: inNamespace})
	s.create(&rbacv1.RoleBinding{ObjectMeta: local, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: user}})
	// The authorizer learns of each role a little later. Their last rules are in no other.
	for _, rule := range slices.Concat(inNamespace[len(inNamespace)-1:], inCluster[max(0, len(inCluster)-1):]) {
		require.Eventually(s, func() bool {
			review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: &authorizationv1.ResourceAttributes{
				Namespace: s.namespace, Verb: rule.Verbs[0], Group: rule.APIGroups[0], Resource: rule.Resources[0], Name: cmp.Or(rule.ResourceNames...),
			}}}
			return kube.Create(s.Context(), review) == nil && review.Status.Allowed
		}, patience, 50*time.Millisecond)
	}
	config := rest.CopyConfig(admin)
	config.Impersonate.UserName = user
	return config
}

// host returns the config of a user with the rights that the driver says it needs.
func (s *sandbox) host() *rest.Config {
	if s.hostConfig == nil {
		s.hostConfig = s.userWith("host", slices.Concat(driver.NamespaceRights(), driver.RouterRights()), driver.ClusterRights())
	}
	return s.hostConfig
}

// newDriver keeps no caches, since hundreds of drivers that watch all pods would slow the plane.
func newDriver(config *rest.Config) *driver.Driver {
	return must(driver.New(config, driver.Options{KeepCaches: -1}))
}

// logged has a rollout's events logged before they go to its own OnEvent.
func (s *sandbox) logged(r driver.Rollout) driver.Rollout {
	began, next := time.Now(), r.OnEvent
	r.StepTimeout, r.OnEvent = cmp.Or(r.StepTimeout, patience), func(event driver.Event) {
		s.Logf("%3.0fs %s %v", time.Since(began).Seconds(), event, event.Findings)
		if next != nil {
			next(event)
		}
	}
	return r
}

// background makes a call in another goroutine. The returned function waits for its error.
func background(call func() error) func() error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return func() error { return <-result }
}

func (s *sandbox) program(args ...string) *exec.Cmd { return s.programAs(s.host(), args...) }

func (s *sandbox) programAs(config *rest.Config, args ...string) *exec.Cmd {
	return s.commandAs(config, example("rollout"), append([]string{"-interval", "1s", "-timeout", "3m"}, args...)...)
}

func (s *sandbox) commandAs(config *rest.Config, program string, args ...string) *exec.Cmd {
	file := filepath.Join(s.TempDir(), "kubeconfig")
	require.NoError(s, clientcmd.WriteToFile(api.Config{
		Clusters:  map[string]*api.Cluster{"c": {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos: map[string]*api.AuthInfo{"u": {Token: config.BearerToken, Impersonate: config.Impersonate.UserName}},
		Contexts:  map[string]*api.Context{"c": {Cluster: "c", AuthInfo: "u", Namespace: s.namespace}}, CurrentContext: "c",
	}, file))
	cmd := exec.CommandContext(s.Context(), program, args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+file)
	return cmd
}

// proxy stands between a host and the API server.
type proxy struct {
	// flaky fails one call in five, and drops every connection each 15 s.
	flaky bool
	// beforeWrite and afterWrite are called around each write but the Lease's.
	beforeWrite, afterWrite func(write string)

	// calls leaves out watches, and patches of Leases.
	calls, failures atomic.Int32
	lock            sync.Mutex
	// made counts how often the server took each write.
	made map[string]int
}

func (s *sandbox) through(p *proxy) *rest.Config {
	p.made = map[string]int{}
	forward := httputil.NewSingleHostReverseProxy(must(url.Parse(admin.Host)))
	forward.Transport, forward.FlushInterval = must(rest.TransportFor(s.host())), -1
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { p.serve(w, r, forward) }))
	ctx, stop := context.WithCancel(s.Context())
	go func() {
		for ticks := time.Tick(15 * time.Second); p.flaky && ctx.Err() == nil; <-ticks {
			server.CloseClientConnections()
		}
	}()
	s.Cleanup(func() {
		stop()
		server.CloseClientConnections()
		server.Close()
		for write, times := range p.made {
			assert.Equal(s, 1, times, "%s was made more than once", write)
		}
		if p.flaky {
			s.Logf("the proxy failed %d calls", p.failures.Load())
			assert.Positive(s, p.failures.Load())
		}
	})
	return &rest.Config{Host: server.URL}
}

func (p *proxy) serve(w http.ResponseWriter, r *http.Request, forward http.Handler) {
	if isOfLease := strings.Contains(r.URL.Path, "/leases"); r.URL.Query().Get("watch") == "" && !isOfLease {
		p.calls.Add(1)
	}
	fault := -1
	if p.flaky && rand.N(5) == 0 {
		fault = rand.N(5)
		p.failures.Add(1)
	}
	switch {
	case fault == 0:
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	case fault > 0 && fault < 4:
		w.WriteHeader([]int{http.StatusInternalServerError, http.StatusServiceUnavailable, http.StatusGatewayTimeout}[fault-1])
	case r.Method != http.MethodGet:
		answer := p.write(r, forward)
		if fault == 4 {
			panic(http.ErrAbortHandler) // The write is made, and its answer lost.
		}
		w.Header().Set("Content-Type", answer.Header().Get("Content-Type"))
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w)
	case fault == 4:
		panic(http.ErrAbortHandler)
	default:
		forward.ServeHTTP(w, r)
	}
}

func (p *proxy) write(r *http.Request, forward http.Handler) *httptest.ResponseRecorder {
	dump := string(must(httputil.DumpRequest(r, true)))
	_, body, _ := strings.Cut(dump, "\r\n\r\n")
	_, object, _ := strings.Cut(r.URL.Path, "/namespaces/")
	write, answer := fmt.Sprint(r.Method, " ", object), httptest.NewRecorder()
	isStep := !strings.Contains(object, "/leases") && !r.URL.Query().Has("dryRun")
	if isStep && p.beforeWrite != nil {
		p.beforeWrite(write)
	}
	forward.ServeHTTP(answer, r.WithContext(context.WithoutCancel(r.Context())))
	if answer.Code >= 300 || !isStep {
		return answer
	}
	p.lock.Lock()
	// A patch that changes nothing leaves the version that it names, and may be sent again. So may that of a status, which names none.
	if version := versionIn.FindString(body); (version == "" || !strings.Contains(answer.Body.String(), version)) && !strings.HasSuffix(object, "/status") {
		p.made[write+" "+body]++
	}
	p.lock.Unlock()
	if p.afterWrite != nil {
		p.afterWrite(write)
	}
	return answer
}

var versionIn = regexp.MustCompile(`"resourceVersion":"\d+"`)

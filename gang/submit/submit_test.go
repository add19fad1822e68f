package submit_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/gang/submit"
	. "github.com/berth/berth/internal/testkit"
	"github.com/berth/berth/rollout/rollouttest"
)

// These tests have an API server in memory, in which a Job gets no pods. Those on the real controllers are in internal/e2e.

var racks = Must(gang.Colocate("rack").Build())

// server has racks that each hold one job. It refuses the calls whose method and path have a text.
func server(t *testing.T, count int, forbidden ...string) *rest.Config {
	cluster := rollouttest.New(rollouttest.Options{})
	for i := range count {
		require.NoError(t, cluster.Apply(Object(`{apiVersion: v1, kind: Node, metadata: {name: n%d, labels: {rack: r%[1]d}},
  status: {allocatable: {cpu: 64, memory: 1Ti, pods: 110, nvidia.com/gpu: 3}, conditions: [{type: Ready, status: "True"}]}}`, i)))
	}
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, text := range forbidden {
			if strings.Contains(r.Method+" "+r.URL.Path, text) {
				w.WriteHeader(http.StatusForbidden)
				return
			}
		}
		cluster.ServeHTTP(w, r)
	}))
	t.Cleanup(s.Close)
	return &rest.Config{Host: s.URL}
}

func submitterOf(t *testing.T, config *rest.Config) *submit.Submitter {
	s := Must(submit.New(config, submit.Options{}))
	t.Cleanup(s.Close)
	return s
}

func job(name string) submit.Job {
	return submit.Job{Object: Sample("job", "name: tune", "name: "+name), Colocation: racks}
}

func TestJobsAtOnceGetARackEach(t *testing.T) {
	config := server(t, 6)
	submitters := []*submit.Submitter{submitterOf(t, config), submitterOf(t, config)}
	var calls sync.WaitGroup
	events := make([]submit.Event, 8)
	for i := range events {
		calls.Add(1)
		go func() {
			defer calls.Done()
			j := job(fmt.Sprint("j", i))
			j.OnEvent = func(event submit.Event) {
				if event.Groups != nil {
					events[i].Groups = event.Groups
				}
			}
			assert.Eventually(t, func() bool {
				event := Must(submitters[i%2].Step(ctx, j))
				events[i].State = event.State
				return strings.HasSuffix(event.Message, "pods have nodes") || event.Obstacle != nil
			}, time.Minute, 20*time.Millisecond)
		}()
	}
	calls.Wait()
	started := map[string]int{}
	for _, event := range events {
		if event.State == gang.StateStarting {
			started[event.Groups[0].Domain.String()]++
		}
	}
	assert.Equal(t, map[string]int{"rack=r0": 1, "rack=r1": 1, "rack=r2": 1, "rack=r3": 1, "rack=r4": 1, "rack=r5": 1}, started)
}

func TestBadInputNamesItsField(t *testing.T) {
	s := submitterOf(t, server(t, 1))
	with := func(edit func(*unstructured.Unstructured)) runtime.Object {
		obj := Sample("job")
		edit(obj)
		return obj
	}
	for field, j := range map[string]submit.Job{
		"kind":               {Object: Sample("deployment"), Colocation: racks},
		"colocation":         {Object: Sample("job")},
		"stuckAfter":         {Object: Sample("job"), Colocation: racks, StuckAfter: -1},
		"metadata.namespace": {Object: with(func(obj *unstructured.Unstructured) { obj.SetNamespace("") }), Colocation: racks},
		"metadata.name":      {Object: with(func(obj *unstructured.Unstructured) { obj.SetName("a,b") }), Colocation: racks},
	} {
		err := s.Submit(ctx, j)
		require.True(t, apierrors.IsInvalid(err), "%s: %v", field, err)
		assert.ErrorContains(t, err, field+": ")
	}
	Invalid(t, new(submit.Submitter).Submit(ctx, job("j")), "submitter")
	_, err := submit.New(nil, submit.Options{})
	Invalid(t, err, "config")
}

func TestMissingRights(t *testing.T) {
	for _, needed := range []string{"/nodes", "GET /api/v1/pods", "GET /apis/batch/v1/jobs", "POST"} {
		_, err := submitterOf(t, server(t, 1, needed)).Step(ctx, job("j"))
		assert.True(t, apierrors.IsForbidden(err), "%s: %v", needed, err)
	}
	event := Must(submitterOf(t, server(t, 1, "resourcequotas")).Step(ctx, job("j")))
	assert.Equal(t, gang.StateStarting, event.State)
	assert.Equal(t, []berth.Code{gang.CodeNotRead}, Codes(event.Findings), "a step returns those of all its turns")
}

func TestACallEndsWithItsContextOrItsSubmitter(t *testing.T) {
	s := submitterOf(t, server(t, 1))
	Must(s.Step(ctx, job("first")))
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	second := job("second")
	second.OnEvent = func(event submit.Event) {
		if event.Obstacle != nil {
			cancel()
		}
	}
	err := s.Submit(waiting, second)
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorAs(t, err, new(*gang.NoFitError))

	second.OnEvent = func(submit.Event) { s.Close() }
	assert.ErrorIs(t, s.Follow(ctx, second), submit.ErrClosed)
}

func TestAJobThatWasReadFromTheClusterIsNeverCreated(t *testing.T) {
	s, byObject, byUID := submitterOf(t, server(t, 1)), job("j"), job("j")
	byObject.Object.(*unstructured.Unstructured).SetUID("gone")
	byUID.UID = "gone"
	assert.ErrorIs(t, s.Submit(ctx, byObject), submit.ErrDeleted)
	assert.ErrorIs(t, s.Submit(ctx, byUID), submit.ErrDeleted)
	assert.NotEmpty(t, Must(s.Step(ctx, job("j"))).UID)
}

package rollouttest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/rollout"
)

// apiPath has the group, the version, the namespace, the resource and the name.
var apiPath = regexp.MustCompile(`^/(?:api|apis/([^/]+))/([^/]+)(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+)(?:/status)?)?$`)

// maxBody is the API server's.
const maxBody = 3 << 20

// ServeHTTP is as much of the API server as package driver uses: get, list, watch, create, merge patch,
// their dry runs, server-side apply and delete, in JSON. Serve it with httptest, and call [Cluster.Tick] from another goroutine.
func (c *Cluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	answer, err := c.answer(w, r)
	if err != nil {
		failure := apierrors.NewBadRequest(err.Error())
		errors.As(err, &failure)
		status := failure.Status()
		status.APIVersion, status.Kind = "v1", "Status"
		if seconds, asks := apierrors.SuggestsClientDelay(failure); asks {
			w.Header().Set("Retry-After", strconv.Itoa(seconds))
		}
		w.WriteHeader(int(status.Code))
		answer = &status
	}
	if answer != nil {
		_ = json.NewEncoder(w).Encode(answer) // The client has gone.
	}
}

func (c *Cluster) answer(w http.ResponseWriter, r *http.Request) (runtime.Object, error) {
	parts, query := apiPath.FindStringSubmatch(r.URL.Path), r.URL.Query()
	if parts == nil {
		return nil, apierrors.NewNotFound(schema.GroupResource{}, r.URL.Path)
	}
	resource, namespace, name := schema.GroupVersionResource{Group: parts[1], Version: parts[2], Resource: parts[4]}, parts[3], parts[5]
	read := rollout.Read{Resource: resource, ClusterWide: namespace == "", Options: metav1.ListOptions{LabelSelector: query.Get("labelSelector"), FieldSelector: query.Get("fieldSelector")}}
	if r.Method != http.MethodGet {
		write, err := readWrite(w, r, berth.Write{Method: r.Method, Resource: resource, Namespace: namespace, Name: name})
		if err != nil {
			return nil, err
		} else if query.Has("dryRun") {
			return c.DryRun(rollout.DryRun{Method: write.Method, Resource: resource, Namespace: namespace, Name: write.Name, Body: write.Body})
		}
		if err := c.take(write, r); err != nil {
			return nil, err
		} else if resource == workload.Configuration.Resource() {
			read.Resource = services.Resource()
		}
		name = write.Name
	} else if err := c.failureOf(Call{Verb: readVerb(name, query), Resource: resource, Namespace: namespace, Name: name}); err != nil {
		return nil, err
	}
	if query.Get("watch") == "true" {
		since, _ := strconv.Atoi(query.Get("resourceVersion")) // Without one it starts with all that there is.
		return nil, c.watch(w, r, namespace, read, since)
	}
	lists, err := c.list(namespace, read)
	if err != nil {
		return nil, err
	} else if name == "" {
		return lists[0], nil
	}
	items := lists[0].(*unstructured.UnstructuredList).Items
	if at := slices.IndexFunc(items, func(item unstructured.Unstructured) bool { return item.GetName() == name }); at >= 0 {
		return &items[at], nil
	}
	if r.Method != http.MethodGet { // The write has let it go.
		return &metav1.Status{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusSuccess}, nil
	}
	return nil, apierrors.NewNotFound(resource.GroupResource(), name)
}

// readWrite completes a write with the request's body, and for a creation with the name in that.
func readWrite(w http.ResponseWriter, r *http.Request, write berth.Write) (_ berth.Write, err error) {
	write.Body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	var sent metav1.PartialObjectMetadata
	_ = json.Unmarshal(write.Body, &sent) // A malformed one is refused later.
	write.Name = cmp.Or(write.Name, sent.Name)
	return write, err
}

func readVerb(name string, query url.Values) string {
	switch {
	case query.Get("watch") == "true":
		return "watch"
	case name == "":
		return "list"
	}
	return "get"
}

func (c *Cluster) take(write berth.Write, r *http.Request) error {
	program, _, _ := strings.Cut(r.UserAgent(), "/")
	manager := cmp.Or(r.URL.Query().Get("fieldManager"), program)
	if r.Header.Get("Content-Type") == string(types.ApplyPatchType) {
		return c.applyServerSide(manager, write)
	}
	return c.WriteAs(manager, write)
}

type event struct {
	Type    watch.EventType `json:"type"`
	Object  map[string]any  `json:"object"`
	version int
}

// longestWatch keeps a driver's caches, which outlive its calls, from holding up a test server that is being closed.
const longestWatch = 5

// watch sends each object's latest state as a modification. It does not tell when one stops matching the selectors.
func (c *Cluster) watch(w http.ResponseWriter, r *http.Request, namespace string, read rollout.Read, since int) error {
	k, selects, err := selectorOf(namespace, read)
	interrupted := c.nextFail()
	seconds, _ := strconv.Atoi(r.URL.Query().Get("timeoutSeconds")) // Without one it is the longest.
	ctx, cancel := context.WithTimeout(r.Context(), time.Duration(min(cmp.Or(seconds, longestWatch), longestWatch))*time.Second)
	defer cancel()
	for err == nil && http.NewResponseController(w).Flush() == nil {
		events, changed := c.eventsSince(since, k, selects)
		for _, e := range events {
			since, _ = e.version, json.NewEncoder(w).Encode(e) // The next flush fails too.
		}
		if len(events) == 0 {
			select {
			case <-changed:
			case <-interrupted:
				return nil
			case <-ctx.Done():
				return nil
			}
		}
	}
	return err
}

func (c *Cluster) eventsSince(since int, k *kind, selects func(metav1.Object) bool) (events []event, changed <-chan struct{}) {
	c.lock.Lock()
	defer c.lock.Unlock()
	versionOf := func(obj metav1.Object) int {
		version, _ := strconv.Atoi(obj.GetResourceVersion())
		return version
	}
	for _, obj := range c.objects[k] {
		if versionOf(obj) > since && selects(obj) {
			events = append(events, event{watch.Modified, c.content(k, obj), versionOf(obj)})
		}
	}
	for _, gone := range c.removed[k] {
		if versionOf(gone) > since && selects(gone.Object) {
			events = append(events, event{watch.Deleted, gone.content, versionOf(gone)})
		}
	}
	slices.SortFunc(events, func(a, b event) int { return a.version - b.version })
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	return events, c.changed
}

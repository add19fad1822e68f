package driver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/berth/berth"
	"github.com/berth/berth/rollout/internal/observe"
)

const (
	callTimeout = 30 * time.Second
	// readTries keeps one failure among a look's ten reads from costing all of them.
	readTries = 4
	pageSize  = 500
	// warmUp is how long a server that has just started may deny what it will soon allow.
	warmUp = 15 * time.Second
)

var passingCodes = []int32{http.StatusRequestTimeout, http.StatusGone, http.StatusTooManyRequests}

// errStale means that a write was decided from an older read, and was not made.
var errStale = errors.New("the object has changed")

// passing marks an error as one that will pass, whatever its code.
type passing struct{ error }

func (p passing) Unwrap() error { return p.error }

// isWithheld reports whether something is forbidden, or is not there, for good.
func isWithheld(err error) bool {
	return !passes(err) && (apierrors.IsForbidden(err) || apierrors.IsNotFound(err))
}

func lacksNamespace(err error) bool {
	var status apierrors.APIStatus
	return errors.As(err, &status) && apierrors.IsNotFound(err) && ptr.Deref(status.Status().Details, metav1.StatusDetails{}).Kind == "namespaces"
}

func passes(err error) bool { return errors.As(err, new(passing)) }

type backoff struct{ steps wait.Backoff }

// sleep waits longer after each failure, and for as long as the server asks. It reports whether the context is still live.
func (b *backoff) sleep(ctx context.Context, err error) bool {
	if b.steps.Duration == 0 {
		b.steps = wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: math.MaxInt, Cap: 5 * time.Second}
	}
	asked, _ := apierrors.SuggestsClientDelay(err)
	return sleep(ctx, max(b.steps.Step(), time.Duration(asked)*time.Second))
}

func sleep(ctx context.Context, duration time.Duration) bool {
	nap, cancel := context.WithTimeout(ctx, duration)
	defer cancel()
	<-nap.Done()
	return ctx.Err() == nil
}

// api makes the calls, each with a timeout.
type api struct {
	client dynamic.Interface
	// warningTo returns a client like that one, whose warnings go to a handler. It is nil for a host's own.
	warningTo func(rest.WarningHandler) (dynamic.Interface, error)
	// reached says that the server has answered at least once.
	reached atomic.Bool
	// down is when it last refused a connection.
	down atomic.Pointer[time.Time]
}

// classify marks the errors that are worth another try: all but the server's clear refusals.
func (a *api) classify(err error) error {
	var status apierrors.APIStatus
	answered, down := errors.As(err, &status), a.down.Load()
	if err == nil || answered {
		a.reached.Store(true)
	} else if utilnet.IsConnectionRefused(err) {
		a.down.Store(ptr.To(time.Now()))
	}
	if err == nil || answered && !slices.Contains(passingCodes, status.Status().Code) && status.Status().Code < 500 &&
		(down == nil || time.Since(*down) > warmUp || !isWithheld(err) && !apierrors.IsUnauthorized(err)) {
		return err
	}
	return passing{err}
}

func (a *api) call(ctx context.Context, do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return a.classify(do(ctx))
}

func (a *api) read(ctx context.Context, do func(context.Context) error) error {
	var pause backoff
	for try := 1; ; try++ {
		if err := a.call(ctx, do); !passes(err) || try == readTries || !pause.sleep(ctx, err) {
			return err
		}
	}
}

func (a *api) get(ctx context.Context, resource schema.GroupVersionResource, namespace, name string) (obj *unstructured.Unstructured, _ error) {
	err := a.read(ctx, func(ctx context.Context) (err error) {
		obj, err = a.client.Resource(resource).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
		return err
	})
	return obj, err
}

// query is one list. A slim one keeps of each object only what decides the room.
type query struct {
	resource                  schema.GroupVersionResource
	namespace, labels, fields string
	slim                      bool
}

func named(resource schema.GroupVersionResource, namespace, name string) query {
	return query{resource: resource, namespace: namespace, fields: "metadata.name=" + name}
}

func (q query) options() metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: q.labels, FieldSelector: q.fields}
}

func (q query) keep(obj *unstructured.Unstructured) (runtime.Object, error) {
	if !q.slim {
		return obj, nil
	}
	return observe.Slim(obj)
}

// listing is the answer to a query. Its head is the list without its items, which tells that the kind was read.
type listing struct {
	head  *unstructured.UnstructuredList
	items map[types.NamespacedName]runtime.Object
}

func keyOf(obj metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

// list goes page by page, so that it never holds many whole objects of a slim query.
func (a *api) list(ctx context.Context, q query) (listing, error) {
	all, options := listing{items: map[types.NamespacedName]runtime.Object{}}, q.options()
	for options.Limit = pageSize; all.head == nil || options.Continue != ""; options.Continue = all.head.GetContinue() {
		err := a.read(ctx, func(ctx context.Context) (err error) {
			all.head, err = a.client.Resource(q.resource).Namespace(q.namespace).List(ctx, options)
			return err
		})
		for i := 0; err == nil && i < len(all.head.Items); i++ {
			all.items[keyOf(&all.head.Items[i])], err = q.keep(&all.head.Items[i])
		}
		if err != nil {
			return listing{}, fmt.Errorf("list %s: %w", q.resource.Resource, err)
		}
		all.head.Items = nil
	}
	return all, nil
}

// send tries each write once. If an answer is lost, the next look shows whether the write was made.
func (a *api) send(ctx context.Context, writes []berth.Write) error {
	for _, write := range writes {
		err := a.call(ctx, func(ctx context.Context) error {
			_, err := request(ctx, a.client, write, false)
			return err
		})
		if write.Stale(err) {
			return errStale
		} else if err != nil {
			return &WriteError{write, err}
		}
	}
	return nil
}

// request makes a write, or tries it with strict field validation, and returns the object as the server has it then.
func request(ctx context.Context, client dynamic.Interface, write berth.Write, isDryRun bool) (*unstructured.Unstructured, error) {
	var options metav1.CreateOptions
	if isDryRun {
		options.DryRun, options.FieldValidation = []string{metav1.DryRunAll}, metav1.FieldValidationStrict
	}
	switch objects := client.Resource(write.Resource).Namespace(write.Namespace); write.Method {
	case http.MethodPatch:
		patch := metav1.PatchOptions{DryRun: options.DryRun, FieldValidation: options.FieldValidation}
		return objects.Patch(ctx, write.Name, types.MergePatchType, write.Body, patch, strings.Fields(write.Subresource)...)
	case http.MethodDelete:
		var deletion metav1.DeleteOptions
		if err := json.Unmarshal(write.Body, &deletion); err != nil {
			return nil, err
		}
		return nil, objects.Delete(ctx, write.Name, deletion)
	default:
		var obj unstructured.Unstructured
		if err := obj.UnmarshalJSON(write.Body); err != nil {
			return nil, err
		}
		return objects.Create(ctx, &obj, options)
	}
}

// Package kube is Berth's one way to an API server: a client that tells a refusal from a passing fault, and caches that callers share.
package kube

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
)

const (
	callTimeout = 30 * time.Second
	// readTries keeps one failure among ten reads from costing all of them.
	readTries = 4
	// warmUp is how long a server that has just started may deny what it will soon allow.
	warmUp = 15 * time.Second
	// renewal is how long a credential may be refused. client-go renews one after a 401, but only for the next call.
	renewal = 5 * time.Second
)

// Client makes calls, each with a timeout.
type Client struct {
	dynamic dynamic.Interface
	// direct is nil for a host's own client.
	direct *rest.RESTClient

	reached atomic.Bool
	// downAt is when the server last refused a connection.
	downAt atomic.Pointer[time.Time]
	// unauthorizedSince is when it began to refuse the credential, or nil.
	unauthorizedSince atomic.Pointer[time.Time]
}

// New returns a client that leaves the rate limit to the API server, unless the config has one.
func New(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.Timeout = 0 // It would end the watches.
	config.QPS = cmp.Or(config.QPS, -1)
	if config.WarningHandler == nil {
		config.WarningHandler = rest.NoWarnings{}
	}
	direct, err := rest.UnversionedRESTClientFor(dynamic.ConfigFor(config))
	if err != nil {
		return nil, err
	}
	return &Client{dynamic: dynamic.New(direct), direct: direct}, nil
}

// Over returns a client that calls through a host's own, or nil for nil.
func Over(client dynamic.Interface) *Client {
	if client == nil {
		return nil
	}
	return &Client{dynamic: client}
}

// CloseIdleConnections leaves a host's own client alone.
func (c *Client) CloseIdleConnections() {
	if c.direct == nil {
		return
	}
	// The function of that name in utilnet logs.
	inner := http.Client{Transport: c.direct.Client.Transport}
	for {
		wrapper, wraps := inner.Transport.(utilnet.RoundTripperWrapper)
		if !wraps {
			inner.CloseIdleConnections()
			return
		}
		inner.Transport = wrapper.WrappedRoundTripper()
	}
}

// Reached reports whether the server has answered at least once.
func (c *Client) Reached() bool { return c.reached.Load() }

// classify marks as transient all errors but the server's clear refusals.
func (c *Client) classify(err error) error {
	var status apierrors.APIStatus
	if err != nil && !errors.As(err, &status) {
		if utilnet.IsConnectionRefused(err) {
			c.downAt.Store(ptr.To(time.Now()))
		}
		return transient{err}
	}
	c.reached.Store(true)
	if err == nil {
		c.unauthorizedSince.Store(nil)
		return nil
	}
	if apierrors.IsUnauthorized(err) && c.mayRenewCredential() {
		return transient{err}
	}
	isDenial := IsWithheld(err) || apierrors.IsUnauthorized(err)
	if isTransientCode(status.Status().Code) || isDenial && c.isWarmingUp() {
		return transient{err}
	}
	return err
}

// codeOf returns the status code of the server's answer, or 0.
func codeOf(err error) int32 {
	var status apierrors.APIStatus
	if errors.As(err, &status) {
		return status.Status().Code
	}
	return 0
}

func isTransientCode(code int32) bool {
	switch code {
	case http.StatusRequestTimeout, http.StatusGone, http.StatusTooManyRequests:
		return true
	}
	return code >= http.StatusInternalServerError
}

func (c *Client) mayRenewCredential() bool {
	c.unauthorizedSince.CompareAndSwap(nil, ptr.To(time.Now()))
	since := c.unauthorizedSince.Load()
	return since == nil || time.Since(*since) <= renewal
}

func (c *Client) isWarmingUp() bool {
	downAt := c.downAt.Load()
	return downAt != nil && time.Since(*downAt) <= warmUp
}

// Once makes a call with a timeout, and marks its error if that is transient.
func (c *Client) Once(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return c.classify(call(ctx))
}

// Retry makes a call that changes nothing, a few times if it must.
func (c *Client) Retry(ctx context.Context, call func(context.Context) error) error {
	var backoff Backoff
	for try := 1; ; try++ {
		err := c.Once(ctx, call)
		if hasExpired := codeOf(err) == http.StatusGone; !IsTransient(err) || hasExpired || try == readTries {
			return err
		}
		Sleep(ctx, backoff.After(err))
		if ctx.Err() != nil {
			return err
		}
	}
}

// Get reads one object.
func (c *Client) Get(ctx context.Context, resource schema.GroupVersionResource, namespace, name string) (obj *unstructured.Unstructured, _ error) {
	err := c.Retry(ctx, func(ctx context.Context) (err error) {
		obj, err = c.dynamic.Resource(resource).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
		return err
	})
	return obj, err
}

// List reads a few objects once. For those that are to be followed there are [Caches].
func (c *Client) List(ctx context.Context, query Query) (list *unstructured.UnstructuredList, _ error) {
	err := c.Retry(ctx, func(ctx context.Context) (err error) {
		list, err = c.dynamic.Resource(query.Resource).Namespace(query.Namespace).List(ctx, query.options())
		return err
	})
	return list, err
}

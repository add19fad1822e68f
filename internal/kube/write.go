package kube

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptrace"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/record"
)

// Write tries a write once: if the answer is lost, the next read shows whether it was made. The error is [ErrStale] if the object has changed.
//
// client-go would send it again after a Retry-After, by when the decision behind it is too old. That is left to the caller, who looks first.
func (c *Client) Write(ctx context.Context, write berth.Write) error {
	err := c.Once(ctx, func(ctx context.Context) error {
		if c.direct != nil {
			return c.request(write).MaxRetries(0).Do(ctx).Error()
		}
		ctx, cancel := endingSoonAfterAnswer(ctx)
		defer cancel()
		_, err := c.requestThroughHost(ctx, write, metav1.CreateOptions{})
		return err
	})
	if write.Stale(err) {
		return ErrStale
	}
	return err
}

// WriteStrictly is Write for a client of our own. The server refuses a field that it does not know.
func (c *Client) WriteStrictly(ctx context.Context, write berth.Write) error {
	err := c.Once(ctx, func(ctx context.Context) error {
		return c.request(write).Param("fieldValidation", metav1.FieldValidationStrict).MaxRetries(0).Do(ctx).Error()
	})
	if write.Stale(err) && !LacksNamespace(err) {
		return ErrStale
	}
	return err
}

// endingSoonAfterAnswer returns a context that ends before a client which cannot be told otherwise sends its request again.
func endingSoonAfterAnswer(ctx context.Context) (context.Context, context.CancelFunc) {
	const belowLeastRetryAfter = 900 * time.Millisecond
	ctx, cancel := context.WithCancel(ctx)
	trace := &httptrace.ClientTrace{GotFirstResponseByte: func() { time.AfterFunc(belowLeastRetryAfter, cancel) }}
	return httptrace.WithClientTrace(ctx, trace), cancel
}

// DryRun tries a create or a patch with strict field validation, and returns the object as the server would store it.
// The server's warnings go to the handler, unless the client is a host's own.
func (c *Client) DryRun(ctx context.Context, write berth.Write, warnings rest.WarningHandler) (stored *unstructured.Unstructured, _ error) {
	err := c.Retry(ctx, func(ctx context.Context) (err error) {
		if c.direct == nil {
			stored, err = c.requestThroughHost(ctx, write, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}, FieldValidation: metav1.FieldValidationStrict})
			return err
		}
		stored = new(unstructured.Unstructured)
		request := c.request(write).Param("dryRun", metav1.DryRunAll).Param("fieldValidation", metav1.FieldValidationStrict)
		return request.WarningHandler(warnings).Do(ctx).Into(stored)
	})
	return stored, err
}

func (c *Client) request(write berth.Write) *rest.Request {
	request := c.direct.Verb(write.Method).AbsPath(write.Path()).SetHeader("Content-Type", write.ContentType()).Body(write.Body)
	if write.Method == http.MethodDelete {
		return request
	}
	return request.Param("fieldManager", record.FieldManager)
}

func (c *Client) requestThroughHost(ctx context.Context, write berth.Write, options metav1.CreateOptions) (*unstructured.Unstructured, error) {
	objects := c.dynamic.Resource(write.Resource).Namespace(write.Namespace)
	options.FieldManager = record.FieldManager
	switch write.Method {
	case http.MethodPatch:
		patch := metav1.PatchOptions{DryRun: options.DryRun, FieldValidation: options.FieldValidation, FieldManager: options.FieldManager}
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

// PatchAs sends a merge patch or a forced apply under another field manager than the driver's, and returns the stored object. The error may be [ErrStale].
func (c *Client) PatchAs(ctx context.Context, manager string, patchType types.PatchType, write berth.Write) (stored *unstructured.Unstructured, _ error) {
	options := metav1.PatchOptions{FieldManager: manager}
	if patchType == types.ApplyPatchType {
		options.Force = ptr.To(true)
	}
	err := c.Once(ctx, func(ctx context.Context) (err error) {
		stored, err = c.dynamic.Resource(write.Resource).Namespace(write.Namespace).Patch(ctx, write.Name, patchType, write.Body, options)
		return err
	})
	if write.Stale(err) {
		return nil, ErrStale
	}
	return stored, err
}

package kube

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/berth/berth"
)

// Write tries a write once: if the answer is lost, the next read shows whether it was made. The error is [ErrStale] if the object has changed.
func (c *Client) Write(ctx context.Context, write berth.Write) error {
	err := c.Once(ctx, func(ctx context.Context) error {
		_, err := request(ctx, c.dynamic, write, metav1.CreateOptions{})
		return err
	})
	if write.Stale(err) {
		return ErrStale
	}
	return err
}

// DryRun tries a create or a patch with strict field validation, and returns the object as the server would store it.
// The server's warnings go to the handler, unless the client is a host's own.
func (c *Client) DryRun(ctx context.Context, write berth.Write, warnings rest.WarningHandler) (stored *unstructured.Unstructured, err error) {
	client := c.dynamic
	if c.config != nil {
		config := rest.CopyConfig(c.config)
		config.WarningHandler = warnings
		if client, err = dynamic.NewForConfigAndClient(config, c.connection); err != nil {
			return nil, err
		}
	}
	options := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}, FieldValidation: metav1.FieldValidationStrict}
	err = c.Retry(ctx, func(ctx context.Context) (err error) {
		stored, err = request(ctx, client, write, options)
		return err
	})
	return stored, err
}

func request(ctx context.Context, client dynamic.Interface, write berth.Write, options metav1.CreateOptions) (*unstructured.Unstructured, error) {
	objects := client.Resource(write.Resource).Namespace(write.Namespace)
	switch write.Method {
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

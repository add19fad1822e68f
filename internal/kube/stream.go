package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	jsoniter "github.com/json-iterator/go"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

// This file gets lists and watches as JSON, so that each reader decodes only the fields that it needs.

// quickJSON passes over a field several times faster than encoding/json, and most of a pod is passed over.
var quickJSON = jsoniter.Config{CaseSensitive: true}.Froze()

const pageSize = 500

// Query is one list.
type Query struct {
	Resource                  schema.GroupVersionResource
	Namespace, Labels, Fields string
}

// Named returns the query for one object.
func Named(resource schema.GroupVersionResource, namespace, name string) Query {
	return Query{Resource: resource, Namespace: namespace, Fields: metav1.ObjectNameField + "=" + name}
}

func (q Query) options() metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: q.Labels, FieldSelector: q.Fields}
}

// pages calls a function for each page of a list. The page is valid only during that call.
type pages func(each func(page []byte) error) error

// eachPage goes through a whole list, and returns the version from which to watch.
func (c *Client) eachPage(ctx context.Context, query Query, each func(page []byte) error) (version string, _ error) {
	options := query.options()
	options.Limit = pageSize
	var page bytes.Buffer
	for {
		err := c.readPage(ctx, query, options, &page)
		// The rest is then newer than the pages so far. A watch from the first page's version evens that out.
		if token := renewedToken(err); token != "" {
			options.Continue = token
			continue
		}
		if err == nil {
			err = each(page.Bytes())
		}
		if err != nil {
			return "", fmt.Errorf("list %s: %w", query.Resource.Resource, err)
		}
		if options.Continue == "" {
			version = metadataIn(page.Bytes(), "resourceVersion")
		}
		options.Continue = metadataIn(page.Bytes(), "continue")
		if options.Continue == "" {
			return version, nil
		}
	}
}

// currentVersion returns the one from which a watch has every later change.
func (c *Client) currentVersion(ctx context.Context, query Query) (string, error) {
	options := query.options()
	options.Limit = 1
	var page bytes.Buffer
	if err := c.readPage(ctx, query, options, &page); err != nil {
		return "", fmt.Errorf("list %s: %w", query.Resource.Resource, err)
	}
	return metadataIn(page.Bytes(), "resourceVersion"), nil
}

func metadataIn(object []byte, field string) string {
	return quickJSON.Get(object, "metadata", field).ToString()
}

// renewedToken returns the one that the server offers in place of a token that has expired, or "".
func renewedToken(err error) string {
	var status apierrors.APIStatus
	if codeOf(err) == http.StatusGone && errors.As(err, &status) {
		return status.Status().Continue
	}
	return ""
}

func (c *Client) readPage(ctx context.Context, query Query, options metav1.ListOptions, page *bytes.Buffer) error {
	return c.Retry(ctx, func(ctx context.Context) error {
		page.Reset()
		if c.direct == nil {
			list, err := c.dynamic.Resource(query.Resource).Namespace(query.Namespace).List(ctx, options)
			if err != nil {
				return err
			}
			return json.NewEncoder(page).Encode(list)
		}
		body, err := c.read(query, options).Stream(ctx)
		if err != nil {
			return err
		}
		_, err = page.ReadFrom(body)
		return errors.Join(err, body.Close())
	})
}

func (c *Client) read(query Query, options metav1.ListOptions) *rest.Request {
	request := c.direct.Get().AbsPath("apis", query.Resource.Group, query.Resource.Version)
	if query.Resource.Group == "" {
		request = request.AbsPath("api", query.Resource.Version)
	}
	request = request.NamespaceIfScoped(query.Namespace, query.Namespace != "").Resource(query.Resource.Resource)
	return request.SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

// event is one of a watch.
type event struct {
	Type   watch.EventType `json:"type"`
	Object json.RawMessage `json:"object"`
}

// errCutOff means that a watch has ended, and not because the server ended it.
var errCutOff = errors.New("the watch was cut off")

// eachEvent returns nil once the server has ended the watch.
func (c *Client) eachEvent(ctx context.Context, query Query, options metav1.ListOptions, each func(event) error) error {
	handle := func(e event) error {
		if e.Type != watch.Error {
			return each(e)
		}
		var failure apierrors.StatusError
		if err := json.Unmarshal(e.Object, &failure.ErrStatus); err != nil {
			return err
		}
		return &failure
	}
	if c.direct == nil {
		return c.eachEventOfHost(ctx, query, options, handle)
	}
	options.Watch = true
	body, err := c.read(query, options).Stream(ctx)
	if err != nil {
		return err
	}
	defer body.Close() //nolint:errcheck // It has only been read.
	for stream := json.NewDecoder(body); ; {
		var e event
		if err := stream.Decode(&e); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return errCutOff
		}
		if err := handle(e); err != nil {
			return err
		}
	}
}

// eachEventOfHost cannot tell who has ended a watch, since a dynamic client hides that.
func (c *Client) eachEventOfHost(ctx context.Context, query Query, options metav1.ListOptions, each func(event) error) error {
	stream, err := c.dynamic.Resource(query.Resource).Namespace(query.Namespace).Watch(ctx, options)
	if err != nil {
		return err
	}
	defer stream.Stop()
	for {
		var e watch.Event
		select {
		case e = <-stream.ResultChan():
		case <-ctx.Done():
		}
		if e.Object == nil {
			return errCutOff
		}
		object, err := json.Marshal(e.Object)
		if err != nil {
			return err
		}
		if err := each(event{e.Type, object}); err != nil {
			return err
		}
	}
}

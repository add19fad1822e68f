package berth

import (
	"net/http"
	"path"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// Write is one request for the host to send to the API server. If a stale read
// could make it harmful, it carries a precondition, and then fails.
type Write struct {
	// Method is PATCH, DELETE or POST.
	Method    string                      `json:"method"`
	Resource  schema.GroupVersionResource `json:"resource"`
	Namespace string                      `json:"namespace"`
	Name      string                      `json:"name"`
	// Subresource is empty, or "status".
	Subresource string `json:"subresource,omitempty"`
	// Optional says that the work can do without this write, so no refusal of it is an error.
	Optional bool `json:"optional,omitempty"`
	// Body is a JSON merge patch, a DeleteOptions, or the object to create.
	Body []byte `json:"body"`
}

// Path returns the request's path on the API server.
func (w Write) Path() string {
	root := "/apis"
	if w.Resource.Group == "" {
		root = "/api"
	}
	collection := path.Join(root, w.Resource.Group, w.Resource.Version, "namespaces", w.Namespace, w.Resource.Resource)
	if w.Method == http.MethodPost {
		return collection
	}
	return path.Join(collection, w.Name, w.Subresource)
}

// ContentType returns the media type of the body.
func (w Write) ContentType() string {
	if w.Method == http.MethodPatch {
		return string(types.MergePatchType)
	}
	return "application/json"
}

// Stale reports whether the API server's error means only that the write was made from a
// stale read, or that an optional one failed. Skip the writes after it, read again, and decide anew.
func (w Write) Stale(err error) bool {
	switch {
	case w.Optional:
		return err != nil
	case w.Method == http.MethodPost:
		// A quota that counts objects gives a conflict of its own.
		return apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err)
	}
	return apierrors.IsConflict(err) || apierrors.IsNotFound(err)
}

// String returns the method, the resource and the name.
func (w Write) String() string {
	return w.Method + " " + path.Join(w.Resource.Resource, w.Name, w.Subresource)
}

package kube

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// ErrStale means that a write was decided from an older read, and was not made.
var ErrStale = errors.New("the object has changed")

// ErrUnlisted means that a cache has yet to get its first answer. It is transient.
var ErrUnlisted = errors.New("the first list is under way")

// ErrClosed means that the caches have been closed.
var ErrClosed = errors.New("it has been closed")

// transient marks an error as worth another try, whatever its code.
type transient struct{ error }

func (t transient) Unwrap() error { return t.error }

// IsTransient reports whether a call that failed is worth another try.
func IsTransient(err error) bool { return errors.As(err, new(transient)) }

// IsWithheld reports whether something is forbidden, or is not there, for good.
func IsWithheld(err error) bool {
	return !IsTransient(err) && (apierrors.IsForbidden(err) || apierrors.IsNotFound(err))
}

// LacksNamespace reports whether what was not found is the namespace.
func LacksNamespace(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) || !apierrors.IsNotFound(err) {
		return false
	}
	details := status.Status().Details
	return details != nil && details.Kind == "namespaces"
}

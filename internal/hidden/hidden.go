// Package hidden lets a core type tell Berth's adapters what its users need not know.
package hidden

import "github.com/berth/berth"

// Value is embedded, under an unexported alias, in the type that has something to
// tell. That adds no exported field or method to it.
type Value[T any] struct{ value T }

// Hide wraps a value.
func Hide[T any](value T) Value[T] { return Value[T]{value} }

func (v Value[T]) reveal() T { return v.value }

// Of returns what a type has embedded.
func Of[T any](outer interface{ reveal() T }) T { return outer.reveal() }

// Knative is what a rollout needs of a sidecar.Cluster. The maps are ConfigMaps' data, and are never written to.
type Knative struct {
	Version                                             berth.Version
	Autoscaler, Network, Defaults, Features, Deployment map[string]string
	NoScaleToZero                                       bool
}

package kube

import (
	"context"
	"math"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Backoff spaces the tries of one thing. The zero value is at the first.
type Backoff struct{ steps wait.Backoff }

// After returns how long to wait after a failure: longer each time, and at least as long as the server asks.
func (b *Backoff) After(err error) time.Duration {
	if b.steps.Duration == 0 {
		b.steps = wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: math.MaxInt, Cap: 5 * time.Second}
	}
	seconds, _ := apierrors.SuggestsClientDelay(err)
	return max(b.steps.Step(), time.Duration(seconds)*time.Second)
}

// Sleep returns after the duration, or when the context ends.
func Sleep(ctx context.Context, duration time.Duration) {
	nap, cancel := context.WithTimeout(ctx, duration)
	defer cancel()
	<-nap.Done()
}

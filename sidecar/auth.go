package sidecar

import (
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
)

// AuthCache returns the environment that makes Kubeflow's AuthService remember a
// bearer token for so long. A revoked token keeps working for that time. The
// lifetime must be whole minutes, at least one: AuthService takes 0 for "for ever".
func AuthCache(lifetime time.Duration) ([]corev1.EnvVar, error) {
	if lifetime < time.Minute || lifetime%time.Minute != 0 {
		return nil, check.Error(field.Invalid(field.NewPath("lifetime"), lifetime.String(),
			"must be whole minutes, at least 1; less would be written as 0, and tokens would be cached for ever"))
	}
	return []corev1.EnvVar{
		{Name: "CACHE_ENABLED", Value: "true"},
		{Name: "CACHE_EXPIRATION_MINUTES", Value: strconv.FormatInt(int64(lifetime/time.Minute), 10)},
	}, nil
}

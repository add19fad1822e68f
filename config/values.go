package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/quantity"
	"github.com/berth/berth/internal/sorted"
	"github.com/berth/berth/internal/spelling"
)

// configMap is a ConfigMap's data, whose values need no quotes in the settings.
type configMap map[string]unquoted

type unquoted string

func (u *unquoted) UnmarshalJSON(data []byte) error {
	if data[0] == '[' || data[0] == '{' {
		return errors.New("must be a text, as in the ConfigMap")
	} else if json.Unmarshal(data, (*string)(u)) != nil {
		*u = unquoted(data)
	}
	return nil
}

// scalar is a string or a number.
type scalar string

func (s *scalar) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '[', '{':
		return errors.New("must be a number or a word")
	case 't', 'f':
		return fmt.Errorf("must be a number or a word, and YAML reads this one as %s", data)
	case '"':
		return json.Unmarshal(data, (*string)(s))
	}
	*s = scalar(data)
	return nil
}

// spellings is true for all keys, or a list of some.
type spellings struct {
	all  bool
	some []string
}

func (s *spellings) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &s.all) != nil && json.Unmarshal(data, &s.some) != nil {
		return errors.New("must be true or false, or a list such as [minScale, maxScale]")
	}
	return nil
}

type fileResources struct {
	Requests corev1.ResourceList           `json:"requests"`
	Limits   map[corev1.ResourceName]limit `json:"limits"`
}

// limit is a quantity, or none, which is the same as zero.
type limit struct{ resource.Quantity }

func (l *limit) UnmarshalJSON(data []byte) (err error) {
	if text := strings.Trim(string(data), `"`); !strings.EqualFold(text, "none") {
		if l.Quantity, err = quantity.Parse(text); err != nil {
			return fmt.Errorf("%s: %w, or none", data, err)
		}
	}
	return nil
}

func (r *fileResources) ifGiven() *corev1.ResourceRequirements {
	if r == nil {
		return nil
	}
	return ptr.To(r.requirements())
}

func (r *fileResources) requirements() corev1.ResourceRequirements {
	limits := corev1.ResourceList{}
	for name, given := range r.Limits {
		limits[name] = given.Quantity
	}
	return corev1.ResourceRequirements{Requests: respellNames(r.Requests), Limits: respellNames(limits)}
}

// respellNames writes the usual resources as Kubernetes does. One that is there in two spellings keeps both, and so is refused.
func respellNames(list corev1.ResourceList) corev1.ResourceList {
	for _, name := range sorted.Keys(list) {
		right := spelling.Word(name, corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage)
		if _, taken := list[right]; !taken {
			list[right] = list[name]
			delete(list, name)
		}
	}
	return list
}

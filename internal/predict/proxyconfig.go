package predict

import (
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth/internal/yamlfile"
)

const (
	// MaxWorkers is the highest concurrency that a tuning writes.
	MaxWorkers    = 1024
	workersPrefix = "concurrency: "
	// UnsetWorkers stands for a ProxyConfig without concurrency, which differs from 0.
	UnsetWorkers = -1
)

// ProxyConfigFor returns a ProxyConfig with nothing but a concurrency.
func ProxyConfigFor(workers int) string { return workersPrefix + strconv.Itoa(workers) + "\n" }

// ReadWorkers returns the concurrency in a ProxyConfig. It allocates only if there are other keys.
func ReadWorkers(text string, paths Paths) (int, *field.Error) {
	if text == "" {
		return UnsetWorkers, nil
	}
	if workers, bare := BareWorkers(text); bare {
		return workers, nil
	}
	config, err := ParseProxyConfig(text)
	if err != nil {
		return 0, field.Invalid(paths.Annotation(ProxyConfigKey), text, err.Error())
	}
	if config["concurrency"] == nil {
		return UnsetWorkers, nil
	}
	// Istio takes a quoted number too.
	plain, _ := json.Marshal(config["concurrency"])
	workers, err := strconv.Atoi(strings.Trim(string(plain), `"`))
	if err != nil || workers < 0 {
		return 0, field.Invalid(paths.Annotation(ProxyConfigKey), text, "its concurrency must be a whole number, 0 or more")
	}
	return workers, nil
}

// BareWorkers reads a ProxyConfig that has nothing else.
func BareWorkers(text string) (int, bool) {
	digits, ok := strings.CutPrefix(strings.TrimSpace(text), workersPrefix)
	if !ok || len(digits) >= 5 || digits != "0" && digits < "1" {
		return 0, false
	}
	workers, err := strconv.Atoi(digits)
	return workers, err == nil
}

// ParseProxyConfig reads the annotation, which is YAML or JSON.
func ParseProxyConfig(text string) (map[string]any, error) {
	documents, err := yamlfile.Parse([]byte(text))
	if err != nil || len(documents) == 0 {
		return map[string]any{}, err
	}
	config, ok := documents[0].(map[string]any)
	if !ok || len(documents) > 1 {
		return nil, errors.New("must be one YAML or JSON mapping")
	}
	return config, nil
}

// WithWorkers returns the ProxyConfig with that concurrency and its other keys.
// bare is the text for a config that has none. Text that is right stays as it is.
func WithWorkers(text string, workers int, bare string, paths Paths) (string, *field.Error) {
	have, problem := ReadWorkers(text, paths)
	switch {
	case problem != nil || have == workers:
		return text, problem
	case text == "" || strings.HasPrefix(text, workersPrefix) && !strings.Contains(strings.TrimSpace(text), "\n"):
		return bare, nil
	}
	return withEntry(text, "concurrency", workers, paths)
}

const (
	drainKey = "terminationDrainDuration"
	// DefaultDrain is how long Envoy outlives its SIGTERM unless it is told otherwise.
	DefaultDrain = 5 * time.Second
)

// ReadDrain returns the terminationDrainDuration in a ProxyConfig, and whether it has one that Istio can read.
func ReadDrain(text string) (_ time.Duration, given bool) {
	if !strings.Contains(text, drainKey) {
		return DefaultDrain, false
	}
	config, _ := ParseProxyConfig(text) // ReadWorkers reports a bad one.
	written, _ := config[drainKey].(string)
	drain, err := time.ParseDuration(written)
	if err != nil {
		return DefaultDrain, false
	}
	return drain, true
}

// WithDrain returns the ProxyConfig with that terminationDrainDuration and its other keys.
func WithDrain(text string, seconds int64, paths Paths) (string, *field.Error) {
	return withEntry(text, drainKey, strconv.FormatInt(seconds, 10)+"s", paths)
}

func withEntry[T int | string](text, key string, value T, paths Paths) (string, *field.Error) {
	config, err := ParseProxyConfig(text)
	if err != nil {
		return text, field.Invalid(paths.Annotation(ProxyConfigKey), text, err.Error())
	}
	config[key] = value
	marshal := yaml.Marshal
	if json.Valid([]byte(text)) {
		marshal = json.Marshal
	}
	merged, err := marshal(config)
	if err != nil {
		return text, field.Invalid(paths.Annotation(ProxyConfigKey), text, err.Error())
	}
	return string(merged), nil
}

package berth

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/util/version"
)

const current = "current"

// Version is a release of Kubernetes, Knative or Istio, such as 1.30. The zero
// value means a current release.
type Version struct {
	Major, Minor int
}

// ParseVersion reads a version as clusters report it, such as "1.30" or
// "v1.30.2-gke.1". The word "current" gives the zero Version.
func ParseVersion(text string) (Version, error) {
	if text == current {
		return Version{}, nil
	}
	parsed, err := version.ParseGeneric(text)
	if err != nil || parsed.Major() > 1000 || parsed.Minor() > 1000 || parsed.Major()+parsed.Minor() == 0 {
		return Version{}, invalid(field.Invalid(field.NewPath("version"), text, "must look like 1.30 or v1.30.2"))
	}
	return Version{Major: int(parsed.Major()), Minor: int(parsed.Minor())}, nil
}

// Before reports whether v is older than major.minor. The zero Version is older
// than nothing.
func (v Version) Before(major, minor int) bool {
	return v != Version{} && (v.Major < major || v.Major == major && v.Minor < minor)
}

// String returns "major.minor", or "current" for the zero Version.
func (v Version) String() string {
	if v == (Version{}) {
		return current
	}
	return fmt.Sprintf("%d.%d", v.Major, v.Minor)
}

// MarshalText writes what String returns.
func (v Version) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText reads what [ParseVersion] does.
func (v *Version) UnmarshalText(text []byte) error {
	parsed, err := ParseVersion(string(text))
	if err == nil {
		*v = parsed
	}
	return err
}

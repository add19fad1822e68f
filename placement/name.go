package placement

import (
	"crypto/md5"
	"encoding/hex"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/berth/berth/internal/check"
)

const (
	maxLabel         = validation.DNS1035LabelMaxLength
	generationDigits = 5
	// maxGeneration keeps the suffix short enough for Knative's simple hashing.
	maxGeneration = 1<<53 - 1
)

// AppendRevisionName appends the name that Knative generates for a generation of
// a service, which is also the pods' default app label. A long service name is
// hashed. It is the hot path under [KnativeService], and like Knative's own
// function it checks nothing: generation must be positive.
func AppendRevisionName(dst []byte, service string, generation int64) []byte {
	if n := uint64(generation); n < 100_000 && len(service) < maxLabel-generationDigits {
		small := uint32(n)
		return append(append(dst, service...), '-',
			byte('0'+small/10_000), byte('0'+small/1000%10), byte('0'+small/100%10), byte('0'+small/10%10), byte('0'+small%10))
	}
	return appendLongRevisionName(dst, service, generation)
}

func appendLongRevisionName(dst []byte, service string, generation int64) []byte {
	var room [20]byte
	digits := strconv.AppendInt(room[:0], generation, 10)
	padding := max(0, generationDigits-len(digits))
	suffix := 1 + padding + len(digits)
	if len(service)+suffix <= maxLabel {
		dst = append(dst, service...)
	} else {
		var name [maxLabel + 1]byte
		sum := md5.Sum(append(name[:0], service...))
		dst = hex.AppendEncode(append(dst, service[:maxLabel-2*md5.Size-suffix]...), sum[:])
	}
	return append(append(dst, "-00000"[:1+padding]...), digits...)
}

func revisionName(service string, generation int64) string {
	var room [maxLabel]byte
	return string(AppendRevisionName(room[:0], service, generation))
}

// revision says which revision's pods are meant.
type revision struct {
	generation int64
	explicit   bool
	after      string
}

func (r revision) resolve(service string) (int64, field.ErrorList) {
	switch {
	case r.explicit:
		return r.generation, check.Range("generation", r.generation, 1, maxGeneration)
	case r.after == "":
		return 1, nil
	}
	last, err := strconv.ParseInt(r.after[strings.LastIndexByte(r.after, '-')+1:], 10, 64)
	if err != nil || last < 1 || last >= maxGeneration || revisionName(service, last) != r.after {
		detail := "is not a name that Knative generates for " + service + ", so the next one cannot be told from it; give the generation"
		return 0, field.ErrorList{field.Invalid(field.NewPath("latestCreatedRevision"), r.after, detail)}
	}
	return last + 1, nil
}

// checkName is validation.IsDNS1035Label, sparing good names its regular expression.
func checkName(paths check.Paths, input check.Input, name string) field.ErrorList {
	switch {
	case check.IsDNSLabel(name) && name[0] >= 'a':
		return nil
	case name == "":
		return field.ErrorList{field.Required(paths.Input(input), "the pods' labels follow from it, so it cannot be left out or generated")}
	}
	return check.Each(paths.Input(input), name, validation.IsDNS1035Label(name))
}

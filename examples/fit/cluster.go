package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth/berth"
	"github.com/berth/berth/examples/cli"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/manifest"
)

const (
	// JSON is read in parts of partBytes, whatever its size. YAML is read whole.
	partBytes = 1 << 20
	// Kubernetes supports 5,000 nodes and 150,000 pods. Higher limits would take too long to reach and refuse.
	maxNodes, maxObjects = 100_000, 200_000

	listing = "kubectl get nodes,pods,limitranges,runtimeclasses,priorityclasses -A -o json"
)

var (
	startsAsJSON  = regexp.MustCompile(`^[\s\[]*\{\s*"`)
	errIncomplete = errors.New("incomplete, or not what kubectl prints")
)

// cluster is a file being read into a snapshot.
type cluster struct {
	snapshot       gang.Snapshot
	objects, nodes int
}

func (c *cluster) read(source io.Reader) error {
	// PowerShell saves what a program prints as UTF-16.
	text := bufio.NewReaderSize(transform.NewReader(source, unicode.BOMOverride(transform.Nop)), partBytes)
	start, err := text.Peek(partBytes)
	if err == nil && startsAsJSON.Match(start) {
		err = c.stream(text)
	} else if start, err = cli.ReadAll(text, manifest.MaxBytes); err == nil {
		err = c.add(start)
	} else {
		err = fmt.Errorf("%w; JSON may be of any size: %s", err, listing)
	}
	if err == nil && c.nodes == 0 {
		return errors.New("has no Node; make it with: " + listing)
	}
	return err
}

func (c *cluster) add(text []byte) error {
	parsed, err := manifest.Parse(text)
	if err != nil {
		return fmt.Errorf("%w: %w", errIncomplete, err)
	}
	objects := make([]runtime.Object, len(parsed))
	for i, obj := range parsed {
		objects[i] = obj
		if obj.GetKind() == "Node" {
			c.nodes++
		}
	}
	c.objects += len(objects)
	if c.objects > maxObjects || c.nodes > maxNodes {
		return fmt.Errorf("has more than the limit of %d nodes, or of %d objects", maxNodes, maxObjects)
	}
	next, err := c.snapshot.With(objects...)
	if err != nil {
		return blame(parsed, err)
	}
	c.snapshot = next
	return nil
}

// blame names the first object that is refused by itself.
func blame(objects []*unstructured.Unstructured, all error) error {
	empty, _ := gang.NewSnapshot(nil, nil, "any")
	for _, obj := range objects {
		if _, err := empty.With(obj); err != nil {
			return fmt.Errorf("%s: %w", strings.TrimSuffix(cli.Name(obj), "/"), within(err))
		}
	}
	return all
}

// within makes the paths in an error start at its object.
func within(err error) error {
	if invalid := new(berth.InvalidError); errors.As(err, &invalid) {
		for _, problem := range invalid.Problems {
			if _, own, found := strings.Cut(problem.Field, "]."); found {
				problem.Field = own
			} else {
				problem.Field = "kind"
			}
		}
	}
	return err
}

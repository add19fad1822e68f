// Package merge works out what kubectl apply makes of a live object.
package merge

import (
	"errors"
	"reflect"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

// errMalformed stands in for the libraries' errors, which quote the values that they could not merge.
var errMalformed = errors.New("cannot be merged: each item of a list such as containers, env or ports needs its name or its number")

// ThreeWay returns the live object with all that the manifest names, without what only the last
// applied manifest named, and with whatever others have set. All are JSON objects.
//
// goType is the kind's own, whose tags say which lists are merged by a key. It is nil for a custom resource, whose lists are replaced whole.
func ThreeWay(lastApplied, manifest, live []byte, goType reflect.Type) (merged []byte, err error) {
	if goType == nil {
		merged, err = asJSON(lastApplied, manifest, live)
	} else {
		merged, err = strategically(lastApplied, manifest, live, schema{strategicpatch.PatchMetaFromStruct{T: goType}})
	}
	if err != nil {
		return nil, errMalformed
	}
	return merged, nil
}

func asJSON(lastApplied, manifest, live []byte) ([]byte, error) {
	patch, err := jsonmergepatch.CreateThreeWayJSONMergePatch(lastApplied, manifest, live)
	if err != nil {
		return nil, err
	}
	return jsonpatch.MergePatch(live, patch)
}

func strategically(lastApplied, manifest, live []byte, types schema) (merged []byte, err error) {
	// The library panics on some malformed lists, such as one that holds a null.
	defer func() {
		if recover() != nil {
			err = errMalformed
		}
	}()
	patch, err := strategicpatch.CreateThreeWayMergePatch(lastApplied, manifest, live, types, true)
	if err != nil {
		return nil, err
	}
	return strategicpatch.StrategicMergePatchUsingLookupPatchMeta(live, patch, types)
}

// schema is a Go type's, but takes a field that the type lacks for plain JSON. The cluster may be newer than the host's types.
type schema struct {
	// known is nil below such a field.
	known strategicpatch.LookupPatchMeta
}

func (s schema) Name() string { return "object" }

func (s schema) LookupPatchMetadataForStruct(key string) (strategicpatch.LookupPatchMeta, strategicpatch.PatchMeta, error) {
	return s.lookUp(strategicpatch.LookupPatchMeta.LookupPatchMetadataForStruct, key)
}

func (s schema) LookupPatchMetadataForSlice(key string) (strategicpatch.LookupPatchMeta, strategicpatch.PatchMeta, error) {
	return s.lookUp(strategicpatch.LookupPatchMeta.LookupPatchMetadataForSlice, key)
}

type lookUp func(strategicpatch.LookupPatchMeta, string) (strategicpatch.LookupPatchMeta, strategicpatch.PatchMeta, error)

func (s schema) lookUp(in lookUp, key string) (strategicpatch.LookupPatchMeta, strategicpatch.PatchMeta, error) {
	if s.known != nil {
		if below, meta, err := in(s.known, key); err == nil {
			return schema{below}, meta, nil
		}
	}
	return schema{}, strategicpatch.PatchMeta{}, nil
}

// Undo returns the live object without the changes that turned before into after.
func Undo(before, after, live []byte) ([]byte, error) {
	patch, err := jsonpatch.CreateMergePatch(after, before)
	if err != nil {
		return nil, err
	}
	return jsonpatch.MergePatch(live, patch)
}

// Package sorted has what slices.Sorted and maps.Keys give from Go 1.23 on.
package sorted

import "slices"

// Keys returns a map's keys in order.
func Keys[K ~string, V any](mapping map[K]V) []K {
	keys := make([]K, 0, len(mapping))
	for key := range mapping {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return keys
}

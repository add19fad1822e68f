//go:build race

package flow_test

// The runs share nothing, so the race detector needs only a few, and would take minutes over all.
func init() { *runs, *clusters = 150, 60 }

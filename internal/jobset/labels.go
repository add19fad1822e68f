// Package jobset restates the names that JobSet, and gang schedulers, give to its Jobs and pods.
package jobset

import (
	"crypto/sha1"
	"encoding/hex"
)

// The labels on every JobSet pod.
const (
	LabelPrefix         = "jobset.sigs.k8s.io/"
	NameLabel           = LabelPrefix + "jobset-name"
	UIDLabel            = LabelPrefix + "jobset-uid"
	ReplicatedJobLabel  = LabelPrefix + "replicatedjob-name"
	JobIndexLabel       = LabelPrefix + "job-index"
	JobKeyLabel         = LabelPrefix + "job-key"
	RestartAttemptLabel = LabelPrefix + "restart-attempt"
)

// JobSet's own annotations for exclusive placement.
const (
	ExclusiveAnnotation    = "alpha.jobset.sigs.k8s.io/exclusive-topology"
	NodeSelectorAnnotation = "alpha.jobset.sigs.k8s.io/node-selector"
)

// JobKey returns the value of JobKeyLabel.
func JobKey(namespace, job string) string {
	sum := sha1.Sum([]byte(namespace + "/" + job))
	return hex.EncodeToString(sum[:])
}

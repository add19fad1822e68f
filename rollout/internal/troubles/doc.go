// Package troubles has only tests. They run the driver on the cluster in memory, by a fake clock, while things go wrong.
package troubles

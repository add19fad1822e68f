package cli

import (
	"flag"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
)

// ColocationFlags are the flags that describe a colocation.
type ColocationFlags struct {
	// Keys is empty unless -colocate is given.
	Keys []string
	// Split and Remake are the user's consent. A program declares the flags for those that bear on it.
	Split, Remake bool

	allWithin                                *string
	exclusive, bestEffort, whole, onePerNode bool
	kubernetes                               berth.Version
}

// Declare adds the flags to a set.
func (c *ColocationFlags) Declare(flags *flag.FlagSet) {
	flags.Func("colocate", "node label `keys` that each Job stays within, innermost first, separated by commas", func(value string) error {
		c.Keys = List(value)
		return nil
	})
	flags.Func("all-within", "node label `key`, further out, of the one domain that all Jobs stay within", func(value string) error {
		c.allWithin = &value
		return nil
	})
	flags.BoolVar(&c.exclusive, "exclusive", false, "keep other Jobs out of a Job's innermost domain")
	flags.BoolVar(&c.bestEffort, "best-effort", false, "only prefer the domain")
	flags.BoolVar(&c.whole, "whole", false, "keep the whole JobSet together, not each Job")
	flags.BoolVar(&c.onePerNode, "one-per-node", false, "let no two pods of the JobSet share a node")
	flags.Func("kubernetes", "the cluster's `version`, such as 1.30 (default: a current one)", func(value string) (err error) {
		c.kubernetes, err = berth.ParseVersion(value)
		return err
	})
}

// DeclareSplit adds -split.
func (c *ColocationFlags) DeclareSplit(flags *flag.FlagSet) {
	flags.BoolVar(&c.Split, "split", false, "split a replicated job where one template cannot do what is asked")
}

// Kubernetes returns the cluster's version.
func (c *ColocationFlags) Kubernetes() berth.Version { return c.kubernetes }

// Build returns the colocation, or nil if none was asked for.
func (c *ColocationFlags) Build() (*gang.Colocation, error) {
	if len(c.Keys) == 0 {
		if c.exclusive || c.bestEffort || c.whole || c.onePerNode || c.allWithin != nil {
			return nil, Usage("-all-within, -exclusive, -best-effort, -whole and -one-per-node need -colocate")
		}
		return nil, nil
	}
	builder := gang.Colocate(c.Keys[0]).Within(c.Keys[1:]...)
	if c.exclusive {
		builder = builder.Exclusive()
	}
	if c.bestEffort {
		builder = builder.BestEffort()
	}
	if c.whole {
		builder = builder.WholeJobSet()
	}
	if c.onePerNode {
		builder = builder.OnePodPerNode()
	}
	if c.allWithin != nil {
		builder = builder.AllWithin(*c.allWithin)
	}
	if c.Split {
		builder = builder.AllowSplit()
	}
	if c.Remake {
		builder = builder.AllowRemake()
	}
	colocation, err := builder.Build()
	return &colocation, err
}

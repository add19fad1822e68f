package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/berth/berth/examples/cli"
	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

func printPreview(out io.Writer, name string, preview driver.Preview) {
	for _, room := range preview.Next.Room {
		cli.Say(out, "%s", strings.TrimSpace(string(room.Component)+" "+room.String()))
	}
	for _, each := range preview.Plans {
		if each.Plan.Len() > 0 {
			cli.Say(out, "%s\n%s%s\n", strings.TrimSpace(name+" "+string(each.Component)), each.Plan, each.Estimate)
		}
	}
	cli.Say(out, "next: %s", preview.Next.Step)
}

func printProgress(out io.Writer, event driver.Event) {
	switch step := event.Step; {
	// A refusal is the error. Those who took the room midway may give it back, so that is progress.
	case step.Action == rollout.ActionBlocked && (step.NoFit == nil || !step.NoFit.Midway):
	case step.Action == rollout.ActionDone, step.Action == rollout.ActionPaused, step.Reason == rollout.ReasonCallFailing:
		cli.Say(out, "%s", cli.Printable(event.Doing(), cli.LongestMessage))
	default:
		cli.Say(out, "%s", cli.Printable(event.String(), cli.LongestMessage))
	}
}

func withAdvice(err error) error {
	switch {
	case errors.Is(err, context.Canceled):
		return errors.New("interrupted; run the same command to go on, or add -abort to go back")
	case errors.As(err, new(*driver.AbortedError)):
		return fmt.Errorf("%w; add -resume to try this manifest again", err)
	case errors.As(err, new(*driver.WriteError)):
		return fmt.Errorf("%w; run a corrected manifest to go on, or add -abort to undo the steps so far", err)
	}
	return err
}

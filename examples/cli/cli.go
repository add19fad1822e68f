// Package cli is the command-line plumbing that the example programs share. Copy it along with them: it is no part of Berth's API, and may change.
package cli

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
)

// Streams is where a program reads and writes.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// Program is the body of an example.
type Program func(flags *flag.FlagSet, args []string, streams Streams) error

type usageError struct{ error }

// Usage returns an error that makes the program exit with 2.
func Usage(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// memoryGoal has the collector keep the largest input within 1 GB.
const memoryGoal = 600 << 20

// Main runs a program and exits.
func Main(usage string, program Program) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(memoryGoal)
	}
	os.Exit(Run(usage, program, os.Args[1:], Streams{os.Stdin, os.Stdout, os.Stderr}))
}

// Run runs a program and returns its exit code: 0 if done, 1 if refused, 2 for wrong usage.
func Run(usage string, program Program, args []string, streams Streams) int {
	name, _, _ := strings.Cut(usage, " ")
	flags := flag.NewFlagSet(name, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	err := program(flags, args, streams)
	help := func(to io.Writer) {
		Say(to, "usage: %s", usage)
		flags.SetOutput(to)
		flags.PrintDefaults()
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, flag.ErrHelp):
		help(streams.Out)
		return 0
	case errors.As(err, &usageError{}):
		Say(streams.Err, "%s: %v", name, err)
		help(streams.Err)
		return 2
	}
	Say(streams.Err, "%s: %s", name, describe(err))
	return 1
}

// describe gives each of several joined errors a line.
func describe(err error) string {
	var lines Errors
	if !errors.As(err, &lines) {
		return Printable(err.Error(), LongestMessage)
	}
	var texts []string
	for _, line := range lines {
		texts = append(texts, describe(line))
	}
	return strings.Join(texts, "\n")
}

// The most bytes that are shown of a name, and of a message.
const (
	LongestName    = 300
	LongestMessage = 16 << 10
)

// Errors are those of several objects.
type Errors []error

func (e Errors) Error() string { return errors.Join(e...).Error() }

// Printable cuts a user's text short, and quotes one that could break the line or command the terminal.
func Printable(text string, most int) string {
	if len(text) > most {
		text = strings.ToValidUTF8(text[:most], "") + "..."
	}
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsGraphic(r) }) {
		return strconv.QuoteToGraphic(text)
	}
	return text
}

// Say writes a line for a person, who cannot be told if that fails.
func Say(to io.Writer, format string, args ...any) { _, _ = fmt.Fprintf(to, format+"\n", args...) }

// Parse parses the flags, and checks the number of files and that the required flags are given.
func Parse(flags *flag.FlagSet, args []string, files int, required ...string) error {
	if err := ParseFlags(flags, args); err != nil {
		return err
	}
	if flags.NArg() != files {
		return Usage("expected %d file(s) after the flags, got %d", files, flags.NArg())
	}
	for _, name := range required {
		if !Given(flags, name) {
			return Usage("-%s is required", name)
		}
	}
	return nil
}

// ParseFlags is Parse for a program whose flags decide how many files it takes.
func ParseFlags(flags *flag.FlagSet, args []string) error {
	err := flags.Parse(args)
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		return usageError{err}
	}
	return err
}

// Given reports whether a flag was on the command line.
func Given(flags *flag.FlagSet, name string) bool {
	given := false
	flags.Visit(func(f *flag.Flag) { given = given || f.Name == name })
	return given
}

// JSONFlag declares -o, whose values are json and the program's usual format.
func JSONFlag(flags *flag.FlagSet, usual string) *bool {
	asJSON := new(bool)
	flags.Func("o", "output `format`: "+usual+" (the default) or json", func(value string) error {
		*asJSON = value == "json"
		if !*asJSON && value != usual {
			return fmt.Errorf("must be %s or json", usual)
		}
		return nil
	})
	return asJSON
}

// List splits a flag's value at commas.
func List(value string) []string {
	items := strings.Split(value, ",")
	for i := range items {
		items[i] = strings.TrimSpace(items[i])
	}
	return items
}

// Read gives a file, or standard input for "-", to a function, and names it in any error.
func (s Streams) Read(name string, read func(io.Reader) error) error {
	source := s.In
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		source = file
	}
	if err := read(source); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// ReadAll refuses more than limit bytes.
func ReadAll(source io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(source, limit+1))
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("larger than the limit of %d MiB", limit>>20)
	}
	return data, err
}

// Load parses a file of at most limit bytes.
func Load[T any](s Streams, name string, limit int64, parse func([]byte) (T, error)) (parsed T, err error) {
	err = s.Read(name, func(source io.Reader) error {
		data, err := ReadAll(source, limit)
		if err == nil {
			parsed, err = parse(data)
		}
		return err
	})
	return parsed, err
}

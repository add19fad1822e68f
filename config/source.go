package config

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
	yaml "sigs.k8s.io/yaml/goyaml.v3"

	"github.com/berth/berth/internal/spelling"
	"github.com/berth/berth/internal/yamlfile"
)

// inSource returns the problems with each path's keys as the file spells them, and with the line of the last one that it has.
// The parser that has read the file keeps no lines, so this takes its successor.
func inSource(problems field.ErrorList, data []byte) field.ErrorList {
	text, _ := yamlfile.AsUTF8(data) // Parse has read it.
	var document yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); len(document.Content) == 0 || document.Content[0].Kind != yaml.MappingNode; {
		if decoder.Decode(&document) != nil {
			return problems
		}
	}
	located := slices.Clone(problems)
	// A message shows only the first few, and each takes a pass over its mappings.
	for i, problem := range problems[:min(len(problems), 100)] {
		if path, line := follow(document.Content[0], problem.Field); line > 0 {
			moved := *problem
			moved.Field, moved.Detail = path, strings.TrimSpace(fmt.Sprintf("%s (line %d)", problem.Detail, line))
			located[i] = &moved
		}
	}
	return located
}

func follow(node *yaml.Node, rest string) (written string, line int) {
	for rest != "" {
		name, opening, closing := rest, "", ""
		if rest[0] == '.' || rest[0] == '[' {
			name, opening = rest[1:], rest[:1]
		}
		if opening == "[" {
			name, _, _ = strings.Cut(name, "]")
			closing = "]"
		} else if whole, _ := entryOf(node, name); whole == nil && strings.ContainsAny(name, ".[") {
			name = name[:strings.IndexAny(name, ".[")]
		}
		key, value := entryOf(node, name)
		if key == nil {
			break
		}
		rest = strings.TrimPrefix(rest, opening+name+closing)
		if key != value {
			name = key.Value
		}
		written, node, line = written+opening+name+closing, value, key.Line
	}
	return written + rest, line
}

// entryOf returns an item twice, or the key that is the name, in any style, and its value.
func entryOf(node *yaml.Node, name string) (key, value *yaml.Node) {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if index, err := strconv.Atoi(name); node.Kind == yaml.SequenceNode && err == nil && index >= 0 && index < len(node.Content) {
		return node.Content[index], node.Content[index]
	}
	for i := 0; node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
		switch own := node.Content[i]; {
		case own.Value == name:
			return own, node.Content[i+1]
		case spelling.Fold(own.Value) == spelling.Fold(name):
			key, value = own, node.Content[i+1]
		case own.Value == "<<" && key == nil:
			merged := node.Content[i+1 : i+2]
			if merged[0].Kind == yaml.SequenceNode {
				merged = merged[0].Content
			}
			for j := 0; j < len(merged) && key == nil; j++ {
				key, value = entryOf(merged[j], name)
			}
		}
	}
	return key, value
}

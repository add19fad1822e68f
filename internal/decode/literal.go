package decode

import (
	"encoding/json"
	"fmt"
	"strconv"
)

// Literal is an unquoted scalar that is neither a string nor a plainly written
// integer, with the text that it had in the file. plain.Copy replaces it with its value.
type Literal struct {
	Text  string
	Value any
}

// Exact reports whether the value prints as it was written.
func (l Literal) Exact() bool { return fmt.Sprint(l.Value) == l.Text }

// octal reports whether a leading zero has made it another whole number than it looks.
func (l Literal) octal() bool {
	decimal, err := strconv.ParseInt(l.Text, 10, 64)
	whole, isWhole := l.Value.(int64)
	return err == nil && isWhole && whole != decimal
}

// MarshalJSON writes the value.
func (l Literal) MarshalJSON() ([]byte, error) { return json.Marshal(l.Value) }

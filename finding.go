package berth

import (
	"encoding/json"
	"log/slog"
	"slices"
)

// Code names a kind of finding. Codes are stable, so a host may filter or alert
// on them. Each package declares its own.
type Code string

// Finding reports something that is legal but harmful or idle. It can be a map's key.
type Finding struct {
	Code Code `json:"code"`
	// Field is the path of the field or setting at fault.
	Field string `json:"field"`
	// Message says what will happen. Its wording may change between releases.
	Message string `json:"message"`
	// Cure says what to do about it.
	Cure string `json:"cure"`
}

// String returns the finding on one line.
func (f Finding) String() string {
	return string(f.Code) + ": " + printable(f.Field) + ": " + printable(f.Message) + "; " + printable(f.Cure)
}

// Findings is a list of findings, in a deterministic order.
type Findings []Finding

// Has reports whether any finding has the code.
func (fs Findings) Has(code Code) bool {
	return slices.ContainsFunc(fs, func(f Finding) bool { return f.Code == code })
}

// MarshalJSON writes no findings as an empty list, not as null.
func (fs Findings) MarshalJSON() ([]byte, error) { return json.Marshal(append([]Finding{}, fs...)) }

// UnmarshalJSON reads an empty list as none.
func (fs *Findings) UnmarshalJSON(data []byte) error {
	var read []Finding
	err := json.Unmarshal(data, &read)
	if err == nil {
		*fs = append(Findings(nil), read...)
	}
	return err
}

// LogValue gives log/slog a group of plain values.
func (f Finding) LogValue() slog.Value {
	return slog.GroupValue(slog.String("code", string(f.Code)), slog.String("field", f.Field), slog.String("message", f.Message), slog.String("cure", f.Cure))
}

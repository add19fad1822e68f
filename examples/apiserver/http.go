package main

import (
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/rollout"
)

const maxBodyBytes = 8 << 20

// failure is the body of every answer but 200.
type failure struct {
	Error string `json:"error"`
	// Problems comes with a 422, and one of the other two with a 409.
	Problems []problem           `json:"problems,omitempty"`
	Rollout  *rollout.NoFitError `json:"rollout,omitempty"`
	Gang     *gang.NoFitError    `json:"gang,omitempty"`
}

type problem struct {
	Field   string `json:"field"`
	Message string `json:"message"`
}

// lenient holds Kubernetes objects, which may have fields that our types do not know.
type lenient[T any] struct{ value T }

func (l *lenient[T]) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &l.value) }

func handle[Request, Response any](work func(Request) (Response, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var request Request
		if err := decode(http.MaxBytesReader(w, r.Body, maxBodyBytes), &request); err != nil {
			status, body := unreadable(err)
			answer(w, status, body)
		} else if response, err := work(request); err != nil {
			status, body := refused(err)
			answer(w, status, body)
		} else {
			answer(w, http.StatusOK, response)
		}
	}
}

func decode[T any](body io.Reader, into *T) error {
	decoder := json.NewDecoder(body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return errors.Join(errors.New("the body must hold one JSON value"), err)
	}
	return nil
}

func unreadable(err error) (int, failure) {
	body := failure{Error: err.Error()}
	var mistyped *json.UnmarshalTypeError
	quoted, unknown := strings.CutPrefix(err.Error(), "json: unknown field ")
	switch {
	case errors.As(err, new(*http.MaxBytesError)):
		return http.StatusRequestEntityTooLarge, body
	case errors.As(err, &mistyped):
		body.Problems = []problem{{mistyped.Field, "cannot be a " + mistyped.Value}}
	case unknown:
		name, _ := strconv.Unquote(quoted)
		body.Problems = []problem{{name, "is not a field of this request"}}
	default:
		return http.StatusBadRequest, body
	}
	return http.StatusUnprocessableEntity, body
}

func refused(err error) (int, failure) {
	body := failure{Error: err.Error()}
	var invalid *berth.InvalidError
	switch {
	case errors.As(err, &invalid):
		for _, p := range invalid.Problems {
			body.Problems = append(body.Problems, problem{p.Field, p.ErrorBody()})
		}
		return http.StatusUnprocessableEntity, body
	case errors.As(err, &body.Rollout), errors.As(err, &body.Gang):
		return http.StatusConflict, body
	}
	return http.StatusInternalServerError, body
}

func answer[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	if err := json.NewEncoder(w).Encode(body); err != nil {
		slog.Warn("could not send the answer", "error", err)
	}
}

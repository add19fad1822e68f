package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"github.com/berth/berth"
	"github.com/berth/berth/gang"
	"github.com/berth/berth/rollout"
)

const (
	maxBodyBytes = 8 << 20
	// Two bytes of JSON can become a Go struct of a thousand, so values are limited too, and large requests take turns.
	maxValues, maxObjects, largeBodyBytes = 300_000, 100_000, 256 << 10
	shownProblems                         = 100
)

var (
	errTooMany   = fmt.Errorf("the request has more than the limit of %d values, or of %d nodes and pods", maxValues, maxObjects)
	largeRequest sync.Mutex
)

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

func handle[Request, Response any](work func(Request) (Response, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		a := respond(w, r, work)
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(a.status)
		if _, err := w.Write(a.body); err != nil {
			slog.Warn("could not send the answer", "error", err)
		}
	}
}

// respond sends nothing, so that no request waits for a client that is slow to read.
func respond[Request, Response any](w http.ResponseWriter, r *http.Request, work func(Request) (Response, error)) answer {
	var request Request
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if len(data) > largeBodyBytes {
		largeRequest.Lock()
		defer largeRequest.Unlock()
	}
	if err == nil {
		err = cmp.Or(r.Context().Err(), decode(data, &request))
	}
	if err != nil {
		return answerOf(unreadable(err))
	}
	response, err := work(request)
	if err != nil {
		return answerOf(refused(err))
	}
	return answerOf(http.StatusOK, response)
}

func decode[T any](body []byte, into *T) error {
	if bytes.Count(body, []byte(",")) > maxValues {
		return errTooMany
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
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
	case errors.As(err, new(*http.MaxBytesError)), errors.Is(err, errTooMany):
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
		for _, p := range invalid.Problems[:min(len(invalid.Problems), shownProblems)] {
			body.Problems = append(body.Problems, problem{p.Field, p.ErrorBody()})
		}
		return http.StatusUnprocessableEntity, body
	case errors.Is(err, errTooMany):
		return http.StatusRequestEntityTooLarge, body
	case errors.As(err, &body.Rollout), errors.As(err, &body.Gang):
		return http.StatusConflict, body
	}
	return http.StatusInternalServerError, body
}

type answer struct {
	status int
	body   []byte
}

func answerOf[T any](status int, body T) answer {
	text, err := json.Marshal(body)
	if err != nil {
		status = http.StatusInternalServerError
		text, _ = json.Marshal(failure{Error: err.Error()}) // It is plain data.
	}
	return answer{status, append(text, '\n')}
}

package trial

import (
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync"
)

// Transport sends a client's requests straight to a handler. With no socket in between, a fake clock can tell when both sides wait.
type Transport struct{ http.Handler }

// RoundTrip returns once the handler has begun its answer, so that a watch can go on.
func (t Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := request.Context().Err(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(request.Context())
	request = request.WithContext(ctx)
	if request.Body == nil {
		request.Body = http.NoBody
	}
	reader, writer := io.Pipe()
	context.AfterFunc(ctx, func() { _ = reader.Close() })
	a := &answer{PipeWriter: writer, header: http.Header{}, status: make(chan int, 1)}
	go func() {
		t.ServeHTTP(a, request)
		a.Flush()
		_ = writer.Close() // It cannot fail.
	}()
	status := <-a.status
	if trace := httptrace.ContextClientTrace(ctx); trace != nil && trace.GotFirstResponseByte != nil {
		trace.GotFirstResponseByte()
	}
	return &http.Response{StatusCode: status, Header: a.header, Body: body{reader, cancel}, Request: request}, nil
}

type answer struct {
	*io.PipeWriter
	header http.Header
	status chan int
	begun  sync.Once
}

func (a *answer) Header() http.Header { return a.header }

func (a *answer) WriteHeader(status int) { a.begun.Do(func() { a.status <- status }) }

func (a *answer) Flush() { a.WriteHeader(http.StatusOK) }

func (a *answer) Write(data []byte) (int, error) {
	a.Flush()
	return a.PipeWriter.Write(data)
}

type body struct {
	io.Reader
	cancel context.CancelFunc
}

func (b body) Close() error {
	b.cancel()
	return nil
}

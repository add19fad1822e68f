package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth"
)

const (
	model  = `{"apiVersion":"serving.kserve.io/v1beta1","kind":"InferenceService","metadata":{"name":"NAME"},"spec":{"predictor":{"sklearn":{}}}}`
	jobSet = `{"colocate":["rack"],"nodes":[{"metadata":{"name":"a","labels":{"rack":"a"}},"future":1,"status":{"allocatable":{"pods":"2"},"conditions":[{"type":"Ready","status":"True"}]}}],
 "jobSet":{"apiVersion":"jobset.x-k8s.io/v1alpha2","kind":"JobSet","metadata":{"name":"j"},"spec":{"replicatedJobs":[{"name":"w","template":{"spec":{"parallelism":SIZE,"completions":SIZE,"template":{"spec":{}}}}}]}}}`
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// at returns what JSON has under a path of keys and indices, or nil.
func at(value any, path ...any) any {
	for _, step := range path {
		mapping, _ := value.(map[string]any)
		list, _ := value.([]any)
		value = mapping[fmt.Sprint(step)]
		if index, ok := step.(int); ok && index < len(list) {
			value = list[index]
		}
	}
	return value
}

// start returns the server's address, and a function that stops it.
func start(t *testing.T) (string, func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	reader, writer := io.Pipe()
	done := make(chan error, 1)
	go func() {
		done <- run(ctx, "../testdata/settings.yaml", "127.0.0.1:0", writer)
		assert.NoError(t, writer.Close())
	}()
	line, err := bufio.NewReader(reader).ReadString('\n')
	require.NoError(t, err)
	stop := sync.OnceValue(func() error {
		cancel()
		return <-done
	})
	t.Cleanup(func() {
		http.DefaultClient.CloseIdleConnections()
		assert.NoError(t, stop())
	})
	return strings.TrimSpace(strings.TrimPrefix(line, "listening on ")), stop
}

func post(t *testing.T, url string, body io.Reader) (status int, answer map[string]any) {
	response, err := http.DefaultClient.Do(must(http.NewRequestWithContext(context.Background(), http.MethodPost, url, body)))
	if !assert.NoError(t, err) {
		return 0, nil
	}
	assert.NoError(t, json.NewDecoder(response.Body).Decode(&answer))
	assert.NoError(t, response.Body.Close())
	return response.StatusCode, answer
}

func TestAnswersUnderConcurrentLoad(t *testing.T) {
	url, _ := start(t)
	const render, plan, place = "/v1/models/render", "/v1/rollouts/plan", "/v1/jobsets/place"
	named := func(name string) string { return `{"service":` + strings.Replace(model, "NAME", name, 1) + "}" }
	label := []any{"service", "spec", "predictor", "topologySpreadConstraints", 0, "labelSelector", "matchLabels", "app"}
	firstField := []any{"problems", 0, "field"}
	var group sync.WaitGroup
	for _, tc := range []struct {
		path, body string
		status     int
		at         []any
		want       string
	}{
		{render, named("a"), 200, label, "a-predictor-00001"},
		{render, named("b"), 200, label, "b-predictor-00001"},
		{render, named("a"), 200, []any{"service", "spec", "predictor", "minReplicas"}, "2"},
		{render, named("A"), 422, firstField, "metadata.name"},
		{render, "{}", 422, firstField, "kind"},
		{plan, `{"from":1,"to":2,"capacity":2}`, 200, []any{"steps", 3}, "{old: 0, new: 2, newPercent: 100}"},
		{plan, `{"from":1,"to":2,"capacity":1}`, 409, []any{"rollout", "shortfalls", 0}, `{resource: pods, source: capacity, need: "2", have: "1"}`},
		{plan, `{"from":1,"to":2}`, 422, firstField, "capacity"},
		{plan, `{"from":"one"}`, 422, firstField, "from"},
		{plan, `{"form":1}`, 422, firstField, "form"},
		{plan, `{} {}`, 400, firstField, "null"},
		{place, strings.ReplaceAll(jobSet, "SIZE", "2"), 200, []any{"jobs", 0, "domain"}, "{rack: a}"},
		{place, strings.ReplaceAll(jobSet, "SIZE", "3"), 409, []any{"gang", "best"}, "{domain: {rack: a}, pods: 2}"},
		{place, `{"colocate": ["rack"], "pods": [{}, {"spec": {"overhead": {"cpu": "much"}}}]}`, 422, firstField, "pods[1].spec.overhead[cpu]"},
		{place, "{}", 422, firstField, "topologyKeys"},
	} {
		for range 8 {
			group.Add(1)
			go func() {
				defer group.Done()
				status, answer := post(t, url+tc.path, strings.NewReader(tc.body))
				assert.Equal(t, tc.status, status, "%v", answer)
				assert.YAMLEq(t, tc.want, string(must(json.Marshal(at(answer, tc.at...)))))
			}()
		}
	}
	group.Wait()
}

func TestBodiesAreLimited(t *testing.T) {
	url, _ := start(t)
	status, _ := post(t, url+"/v1/rollouts/plan", strings.NewReader(strings.Repeat(" ", maxBodyBytes+1)))
	assert.Equal(t, http.StatusRequestEntityTooLarge, status)
	for _, pods := range []string{strings.Repeat("{},", maxObjects), `{"spec": {"containers": [` + strings.Repeat("{},", maxValues) + "{}]}},"} {
		status, _ = post(t, url+"/v1/jobsets/place", strings.NewReader(`{"colocate": ["rack"], "pods": [`+pods+"{}]}"))
		assert.Equal(t, http.StatusRequestEntityTooLarge, status)
	}
}

func TestShutdownLetsARequestFinish(t *testing.T) {
	url, stop := start(t)
	dial := func() (net.Conn, error) {
		return new(net.Dialer).DialContext(context.Background(), "tcp", strings.TrimPrefix(url, "http://"))
	}
	const body = `{"from":1,"to":1,"capacity":2}`
	connection := must(dial())
	replies := bufio.NewReader(connection)
	must(fmt.Fprintf(connection, "POST /v1/rollouts/plan HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", len(body)))
	require.Contains(t, must(replies.ReadString('\n')), "100 Continue")

	go func() { _ = stop() }() // The cleanup checks its result.
	require.Eventually(t, func() bool {
		probe, err := dial()
		return err != nil || probe.Close() != nil
	}, time.Minute, 5*time.Millisecond, "the server stops listening")
	must(io.WriteString(connection, body))
	assert.Contains(t, string(must(io.ReadAll(replies))), "200 OK")
	assert.NoError(t, connection.Close())
}

func TestBadSettingsStopTheStart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "settings.yaml")
	require.NoError(t, os.WriteFile(path, []byte("sidecar: {istio: {concurrency: 0}}"), 0o600))
	err := run(context.Background(), path, "127.0.0.1:0", io.Discard)
	assert.ErrorAs(t, err, new(*berth.InvalidError))
	assert.Regexp(t, `sidecar.istio.concurrency.*line 1`, err)
}

// stalled is a client that never reads its answer.
type stalled struct {
	*httptest.ResponseRecorder
	writing, release chan struct{}
}

func (s stalled) Write([]byte) (int, error) {
	close(s.writing)
	<-s.release
	return 0, io.ErrClosedPipe
}

func TestAClientThatDoesNotReadHoldsUpNoOther(t *testing.T) {
	routes := new(platform).routes()
	large := func() *http.Request {
		body := strings.NewReader(`{"from": 1, "to": 1, "capacity": 2}` + strings.Repeat(" ", largeBodyBytes))
		request, err := http.NewRequestWithContext(context.Background(), http.MethodPost, "/v1/rollouts/plan", body)
		require.NoError(t, err)
		return request
	}
	first := stalled{httptest.NewRecorder(), make(chan struct{}), make(chan struct{})}
	defer close(first.release)
	go routes.ServeHTTP(first, large())
	<-first.writing
	require.True(t, largeRequest.TryLock(), "the first still has its turn")
	largeRequest.Unlock()
	second := httptest.NewRecorder()
	routes.ServeHTTP(second, large())
	assert.Equal(t, http.StatusOK, second.Code)
}

package cluster_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/berth/berth/internal/e2e/plane"
)

// perStage is the fewest requests that begin between any two writes of a rollout.
const perStage = 50

// load sends requests through the gateway at a steady rate, and never tries one again.
type load struct {
	*sandbox
	host  string
	paths []string
	stop  context.CancelFunc
	open  sync.WaitGroup

	// changing is held while a stage ends.
	changing, lock sync.Mutex
	// sent counts the requests of each stage, and answers those of each revision.
	sent     []int
	answers  map[string]int
	failures []string
}

// Without a connection to use again, net/http retries nothing.
var once = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 50 * time.Second}

func (s *sandbox) load(name string, every time.Duration, paths ...string) *load {
	ctx, stop := context.WithCancel(s.Context())
	l := &load{sandbox: s, host: name + "." + s.namespace, paths: paths, stop: stop, sent: []int{0}, answers: map[string]int{}}
	l.open.Go(func() {
		for ticks := time.Tick(every); ctx.Err() == nil; <-ticks {
			l.send()
		}
	})
	s.Cleanup(func() { l.end() })
	return l
}

func (s *sandbox) request(host, path string) (revision string, _ error) {
	request := must(http.NewRequestWithContext(context.WithoutCancel(s.Context()), http.MethodPost, "http://"+plane.GatewayAddress+path, nil))
	request.Host = host
	answer, err := once.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = answer.Body.Close() }()
	body, err := io.ReadAll(answer.Body)
	if answer.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s", answer.Status, body)
	}
	return string(body), err
}

// awaitAnswers waits until the gateway and the activator know of a service's first pods.
func (s *sandbox) awaitAnswers(name, path string) {
	s.holds(func(c assert.TestingT) {
		_, err := s.request(name+"."+s.namespace, path)
		assert.NoError(c, err)
	})
}

// send begins a request, and returns how many its stage has.
func (l *load) send() int {
	l.lock.Lock()
	defer l.lock.Unlock()
	stage := len(l.sent) - 1
	l.sent[stage]++
	path := l.paths[l.sent[stage]%len(l.paths)]
	l.open.Go(func() {
		revision, err := l.request(l.host, path)
		l.lock.Lock()
		defer l.lock.Unlock()
		l.answers[revision]++
		if err != nil {
			l.failures = append(l.failures, fmt.Sprintf("%s in stage %d: %v", time.Now().Format(time.TimeOnly), stage, err))
		}
	})
	return l.sent[stage]
}

// nextStage comes before each write. It fills a short stage up with a burst, so that it delays the write by a quarter of a second at most.
func (l *load) nextStage(write string) {
	// A placeholder is part of the template's step, and comes too late if it is held up.
	if strings.HasPrefix(write, "POST") && strings.Contains(write, "/deployments") {
		return
	}
	l.changing.Lock()
	defer l.changing.Unlock()
	for l.send() < perStage {
		time.Sleep(5 * time.Millisecond)
	}
	l.lock.Lock()
	defer l.lock.Unlock()
	l.sent = append(l.sent, 0)
}

// end waits for the open requests, and returns the failures.
func (l *load) end() []string {
	l.stop()
	l.open.Wait()
	return l.failures
}

func (l *load) total() (total int) {
	for _, sent := range l.sent {
		total += sent
	}
	return total
}

func (l *load) finish() (failed int) {
	time.Sleep(2 * time.Second)
	l.nextStage("")
	failures := l.end()
	l.Logf("REQUESTS %s: %d sent in %d stages, %d failed; answers %v", l.Name(), l.total(), len(l.sent)-1, len(failures), l.answers)
	assert.GreaterOrEqual(l, slices.Min(l.sent[:len(l.sent)-1]), perStage)
	return len(failures)
}

func (l *load) assertNoneFailed(revisions ...string) {
	l.Helper()
	assert.Zero(l, l.finish(), "%v", l.failures[:min(len(l.failures), 5)])
	for _, revision := range revisions {
		assert.Positive(l, l.answers[revision], revision)
	}
}

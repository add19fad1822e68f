package driver_test

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/berth/berth/internal/record"
	"github.com/berth/berth/rollout/rollouttest"
)

// pace stops the controllers from the write of a template until that of its placeholder, as the real ones take a while to make its Deployment.
type pace struct {
	ticking sync.Mutex
	resume  time.Time
}

func (p *pace) tick(cluster *rollouttest.Cluster) {
	p.ticking.Lock()
	defer p.ticking.Unlock()
	if time.Now().After(p.resume) {
		cluster.Tick()
	}
}

func (p *pace) resumeIn(pause time.Duration) {
	p.ticking.Lock()
	defer p.ticking.Unlock()
	p.resume = time.Now().Add(pause)
}

func (p *pace) around(server http.Handler) http.Handler {
	return http.HandlerFunc(func(answer http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // The cluster refuses what is cut short.
		r.Body = io.NopCloser(bytes.NewReader(body))
		if !isDryRun(r) && bytes.Contains(body, []byte(record.Goal+`":"`)) {
			p.resumeIn(2 * time.Second)
		}
		server.ServeHTTP(answer, r)
		if !isDryRun(r) && r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/deployments") {
			p.resumeIn(0)
		}
	})
}

package cluster_test

import (
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/rollout"
	"github.com/berth/berth/rollout/driver"
)

// stallingNodes counts the lists of nodes, and leaves the first watch of them without an answer.
type stallingNodes struct {
	next           http.RoundTripper
	lists, watches atomic.Int32
}

func (s *stallingNodes) RoundTrip(r *http.Request) (*http.Response, error) {
	switch {
	case r.URL.Path != "/api/v1/nodes":
	case !r.URL.Query().Has("watch"):
		s.lists.Add(1)
	case s.watches.Add(1) == 1:
		<-r.Context().Done()
	}
	return s.next.RoundTrip(r)
}

func TestAWarmDriverCatchesUpByAWatchBeforeItRefuses(t *testing.T) {
	s, _ := running(t, asDeployment, 1, 1)
	nodes, config := new(stallingNodes), rest.CopyConfig(s.host())
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		nodes.next = next
		return nodes
	})
	d := must(driver.New(config, driver.Options{}))
	defer d.Close()
	require.NoError(t, d.Warm(t.Context()))
	s.eventually(func(c assert.TestingT) { assert.Positive(c, nodes.watches.Load()) })

	s.addNode("added", 16, 1, "a", "z")
	require.NoError(t, d.Run(t.Context(), s.logged(driver.Rollout{Desired: s.shaped(asDeployment, 2, 1).Unstructured})))
	assert.ErrorAs(t, d.Run(t.Context(), s.logged(driver.Rollout{Desired: s.shaped(asDeployment, 3, 9).Unstructured})), new(*rollout.NoFitError))
	// A busy plane may be too slow for a short watch now and then, and the driver lists.
	s.eventually(func(c assert.TestingT) {
		before := nodes.lists.Load()
		_, err := d.Preview(t.Context(), driver.Rollout{Desired: s.shaped(asDeployment, 3, 9).Unstructured})
		assert.ErrorAs(c, err, new(*rollout.NoFitError))
		assert.Equal(c, before, nodes.lists.Load())
	})
}

package kube

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	. "github.com/berth/berth/internal/testkit"
)

func TestAListThatOutlastsItsTokenGoesOnWithTheNewOne(t *testing.T) {
	const (
		page    = `{"apiVersion":"v1","kind":"PodList","metadata":{"resourceVersion":%q,"continue":%q},"items":[{"metadata":{"name":%q}}]}`
		expired = `{"apiVersion":"v1","kind":"Status","status":"Failure","reason":"Expired","code":410,"metadata":{"continue":"renewed"}}`
	)
	var tokens []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tokens = append(tokens, r.FormValue("continue"))
		w.Header().Set("Content-Type", "application/json")
		switch r.FormValue("continue") {
		case "":
			Must(fmt.Fprintf(w, page, "5", "dead", "a"))
		case "dead":
			w.WriteHeader(http.StatusGone)
			Must(fmt.Fprint(w, expired))
		default:
			Must(fmt.Fprintf(w, page, "9", "", "b"))
		}
	}))
	defer server.Close()
	config := &rest.Config{Host: server.URL}
	for _, client := range []*Client{Must(New(config)), Over(Must(dynamic.NewForConfig(config)))} {
		var names []string
		tokens = nil
		version, err := client.eachPage(context.Background(), unfinishedPods, func(page []byte) error {
			_, pods, err := decodeSlimPage[slimPod](page)
			names = append(names, pods[0].Name)
			return err
		})
		require.NoError(t, err)
		assert.Equal(t, []string{"", "dead", "renewed"}, tokens)
		assert.Equal(t, []string{"a", "b"}, names)
		assert.Equal(t, "5", version, "the watch must bring what has changed since the first page")
	}
}

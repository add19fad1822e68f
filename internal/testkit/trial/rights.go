package trial

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
)

// WithRights serves only what the rules allow. It prints each other call, so that an example which makes one fails.
func WithRights(server http.Handler, rules ...[]rbacv1.PolicyRule) http.Handler {
	granted := slices.Concat(rules...)
	return http.HandlerFunc(func(answer http.ResponseWriter, request *http.Request) {
		call := callOf(request)
		if slices.ContainsFunc(granted, call.isAllowedBy) {
			server.ServeHTTP(answer, request)
			return
		}
		fmt.Println("forbidden:", call)
		answer.WriteHeader(http.StatusForbidden)
	})
}

type apiCall struct{ verb, group, resource, name string }

var verbs = map[string]string{http.MethodGet: "get", http.MethodPost: "create", http.MethodPut: "update", http.MethodPatch: "patch", http.MethodDelete: "delete"}

// callOf reads a path such as /apis/batch/v1/namespaces/ml/jobs/train/status.
func callOf(request *http.Request) apiCall {
	call := apiCall{verb: verbs[request.Method]}
	parts := strings.Split(strings.Trim(request.URL.Path, "/"), "/")
	if parts[0] == "apis" {
		call.group, parts = parts[1], parts[1:]
	}
	parts = parts[2:]
	if len(parts) > 2 && parts[0] == "namespaces" {
		parts = parts[2:]
	}
	call.resource = parts[0]
	if len(parts) > 2 {
		call.resource += "/" + parts[2]
	}
	switch {
	case len(parts) > 1:
		call.name = parts[1]
	case request.URL.Query().Has("watch"):
		call.verb = "watch"
	case request.Method == http.MethodGet:
		call.verb = "list"
	}
	return call
}

func (c apiCall) isAllowedBy(rule rbacv1.PolicyRule) bool {
	hasName := len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, c.name)
	return hasName && slices.Contains(rule.Verbs, c.verb) && slices.Contains(rule.APIGroups, c.group) && slices.Contains(rule.Resources, c.resource)
}

// Package rights_test keeps the files beside it equal to the rules that the library returns.
package rights_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth/examples/clitest"
	"github.com/berth/berth/gang/submit"
	"github.com/berth/berth/rollout/driver"
)

func clusterRole(t *testing.T, name string, rules []rbacv1.PolicyRule) string {
	text, err := yaml.Marshal(map[string][]rbacv1.PolicyRule{"rules": rules})
	require.NoError(t, err)
	return "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata: {name: " + name + "}\n" + string(text)
}

func golden(t *testing.T, file string, roles ...string) {
	clitest.Result{Out: strings.Join(roles, "---\n")}.Golden(t, "../"+file)
}

func TestTheFilesHaveTheLibrarysRules(t *testing.T) {
	golden(t, "driver.yaml",
		clusterRole(t, "berth-driver-namespace", driver.NamespaceRights()),
		clusterRole(t, "berth-driver-cluster", driver.ClusterRights()),
		clusterRole(t, "berth-driver-router", driver.RouterRights()),
	)
	golden(t, "submitter.yaml",
		clusterRole(t, "berth-submitter-namespace", submit.NamespaceRights()),
		clusterRole(t, "berth-submitter-cluster", submit.ClusterRights()),
		clusterRole(t, "berth-submitter-remake", submit.RemakeRights()),
	)
}

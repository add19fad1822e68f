// Package kubeconfig reads the kubeconfig for the examples that reach a cluster. It stands apart so that the others link no client.
package kubeconfig

import (
	"cmp"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

// Target is a context of the kubeconfig, and the namespace for a manifest that names none.
type Target struct{ Context, Namespace string }

// Load returns the client's config for a target, and the target with what it left empty filled in from the kubeconfig.
func Load(target Target) (*rest.Config, Target, error) {
	overrides := &clientcmd.ConfigOverrides{CurrentContext: target.Context, Context: api.Context{Namespace: target.Namespace}}
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), overrides)
	config, err := loader.ClientConfig()
	if err != nil {
		return nil, target, err
	}
	file, err := loader.RawConfig()
	if err != nil {
		return nil, target, err
	}
	target.Context = cmp.Or(target.Context, file.CurrentContext)
	target.Namespace, _, err = loader.Namespace()
	return config, target, err
}

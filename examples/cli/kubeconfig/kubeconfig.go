// Package kubeconfig reads the kubeconfig for the examples that reach a cluster. It stands apart so that the others link no client.
package kubeconfig

import (
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Load also returns the namespace for a manifest that names none.
func Load() (_ *rest.Config, namespace string, _ error) {
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil)
	config, err := loader.ClientConfig()
	if err != nil {
		return nil, "", err
	}
	namespace, _, err = loader.Namespace()
	return config, namespace, err
}

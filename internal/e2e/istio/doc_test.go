package istio_test

import (
	_ "github.com/stretchr/testify/require"
	_ "istio.io/istio/pilot/cmd/pilot-agent/config"
	_ "istio.io/istio/pkg/config/validation"
	_ "istio.io/istio/pkg/kube/inject"

	_ "github.com/berth/berth/sidecar"
)

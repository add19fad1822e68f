package cli_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/berth/berth/examples/internal/cli"
	. "github.com/berth/berth/internal/testkit"
)

func TestANamedObjectIsNoList(t *testing.T) {
	const text = "{apiVersion: example.com/v1, kind: AllowList, metadata: {name: a}, items: [{cidr: x}]}"
	objects := Must(cli.ParseManifests([]byte(text)))
	require.Len(t, objects, 1)
	Is(t, text, objects[0].Object)
}

func TestAKindIsLettersAndDigits(t *testing.T) {
	for _, kind := range []string{"Service ", "a/b", "Servic\u00e9"} {
		_, err := cli.ParseManifests([]byte("{apiVersion: v1, kind: '" + kind + "'}"))
		assert.ErrorContains(t, err, "must be ASCII letters and digits")
	}
}

// Package typed has, in the folders below it, the tests that use Knative's, KServe's and JobSet's Go types. They stand apart
// because go mod tidy follows the tests of every package that a host imports, and would make the host's versions suit those.
package typed

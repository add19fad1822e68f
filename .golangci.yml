version: "2"
linters:
  default: standard
  enable: [bodyclose, errorlint, gocritic, misspell, noctx, revive, testifylint, unconvert]
  settings:
    staticcheck:
      checks: [all]
      dot-import-whitelist: [github.com/berth/berth/internal/testkit]
    gocritic:
      # Appending into a reused buffer is how the hot paths avoid allocation.
      disabled-checks: [appendAssign]
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: receiver-naming
        - name: unused-parameter
        - name: var-naming
    testifylint:
      # Most of these tests are tables, in which one failed row should not hide the next.
      disable: [require-error]
  exclusions:
    rules:
      # Knative still publishes a revision's addresses as Endpoints.
      - linters: [staticcheck]
        text: "SA1019: corev1.Endpoint(s|Subset)"
issues:
  max-issues-per-linter: 0
  max-same-issues: 0

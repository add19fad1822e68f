# A post-renderer for Helm 4. It needs the program rollout on the PATH.
apiVersion: v1
type: postrenderer/v1
name: berth
version: 1.0.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: ${HELM_PLUGIN_DIR}/prepare

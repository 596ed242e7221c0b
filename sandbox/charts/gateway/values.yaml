replicas: 1
image: example.invalid/gateway:1
# Generated at install and kept by upgrades, if empty.
password: ""
# Adds the ConfigMap RELEASE-extra.
extraConfigMap: false
# The stand-in kubelet leaves new pods unready, so `--wait` waits.
holdPods: false
# Each adds the hook Pod RELEASE-pre-delete and so on: `run` succeeds at once, `hold` waits for someone to write its status.
hooks:
  pre-install: ""
  post-install: ""
  pre-upgrade: ""
  pre-rollback: ""
  pre-delete: ""
# The pods mount the Secret RELEASE-tls, which the manifest does not list. A hook Pod stands for its maker, and runs on
# these events, such as `pre-install,pre-upgrade`. No pod really runs here, so the caller creates the Secret.
certificateHook: ""
# Whole objects, added to the manifest as they are.
extraObjects: []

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
  pre-upgrade: ""
  pre-rollback: ""
  pre-delete: ""
# Whole objects, added to the manifest as they are.
extraObjects: []

# No apiVersion: only this older form loads in both Helm 3 and Helm 4.
name: guardian
version: 0.1.0
usage: find stuck, vanished and damaged releases
description: Runs helm-guardian on the namespace, context and kubeconfig that Helm was given.
platformCommand:
  - command: sh
    args: ["${HELM_PLUGIN_DIR}/guardian.sh"]

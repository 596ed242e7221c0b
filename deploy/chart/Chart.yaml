apiVersion: v2
name: helm-guardian
description: Finds stuck, vanished and damaged Helm releases, then alerts or repairs.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"

# Cancelled pipelines leave releases pending. Keep `after` above your longest `helm --timeout`.
apiVersion: guardian/v1
repairs:
  mode: enforce
rules:
  - name: previews-come-and-go
    check: [ReleaseVanished, ReleaseReinstalled]
    match: {namespace: "pr-*"}
    ignore: true
  - name: roll-back-staging
    check: [ReleasePending, ReleaseFailed]
    match: {namespace: staging}
    repair: {action: rollback, after: 1h}
  - name: unstick
    check: ReleasePending
    match: {namespace: ["dev-*", "pr-*"]}
    for: 10m
    severity: warning
    repair: {action: unlock, after: 30m}

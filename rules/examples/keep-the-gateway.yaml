# One release that must always be there: page at once, and put it back.
apiVersion: guardian/v1
expect:
  - {namespace: edge, release: ngf}
receivers:
  - {name: pager, alertmanager: {url: "http://alertmanager.monitoring:9093"}}
repairs:
  mode: enforce
rules:
  # Later than the rest, so that a Helm that is still uninstalling has time to end.
  - name: undo-a-stuck-uninstall
    check: ReleaseUninstalling
    match: {namespace: edge, release: ngf}
    repair: {action: restore, after: 5m, outsideNamespace: true}
  - name: keep-the-gateway
    check: [ReleaseVanished, ReleaseOrphaned, ObjectMissing]
    match: {namespace: edge, release: ngf}
    severity: critical
    # A gateway's chart has cluster-scoped objects, and its namespace may be what was deleted.
    repair: {action: restore, after: 10s, outsideNamespace: true}

# The rules whose saved form is in format-1.db.
apiVersion: guardian/v1
expect: [{namespace: edge, release: ngf}]
protect: [{namespace: edge, releaseSelector: team=platform}]
backup: [{namespaceSelector: env=prod}]
receivers: [{name: hook, webhook: {url: "https://example.com/guardian"}}]
repairs: {mode: enforce, perRelease: 3/12h, total: 7/2h, haltAbove: 4}
rules:
  - name: previews
    check: [ReleaseVanished, ReleaseReinstalled]
    match: {namespace: "pr-*", cause: uninstalled}
    ignore: true
  - name: keep-the-gateway
    check: ObjectMissing
    match: {namespace: edge, targetNamespace: web, release: ngf, chart: gateway, kind: Deployment, name: "n*", down: true}
    for: 90s
    severity: warning
    notify: [hook]
    labels: {team: platform}
    repair: {action: restore, after: 10s, outsideNamespace: true, volumes: true}

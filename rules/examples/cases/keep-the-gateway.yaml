apiVersion: guardian/v1
cases:
  - name: an uninstall pages at once
    finding: &gone {check: ReleaseVanished, namespace: edge, release: ngf, cause: uninstalled}
    expect: {state: firing, severity: critical, receivers: [pager], repair: none}
  - name: and is undone after ten seconds
    finding: *gone
    age: 10s
    expect: {repair: restore}
  - name: an expected release never fades
    finding: *gone
    age: 7d
    expect: {severity: critical}
  - name: an uninstall under way is left to end
    finding: {check: ReleaseUninstalling, namespace: edge, release: ngf, down: true}
    age: 1m
    expect: {state: firing, repair: none}
  - name: its neighbours are only reported
    finding: {check: ObjectMissing, namespace: edge, release: other, kind: Service, name: other}
    age: 1h
    expect: {rule: default-object-missing, repair: none}

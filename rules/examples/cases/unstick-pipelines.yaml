apiVersion: guardian/v1
cases:
  - name: a running deploy is left alone
    finding: &pending {check: ReleasePending, namespace: dev-anna, release: shop}
    age: 5m
    expect: {state: waiting, repair: none}
  - name: a dead one is unlocked
    finding: *pending
    age: 30m
    expect: {state: firing, severity: warning, repair: unlock}
  - name: staging goes back to what worked
    finding: {check: ReleaseFailed, namespace: staging, release: shop}
    age: 1h
    expect: {repair: rollback}
  - name: production is left to people
    finding: {<<: *pending, namespace: prod}
    age: 1d
    expect: {severity: critical, repair: none}
  - name: a closed preview is no news
    finding: {check: ReleaseVanished, namespace: pr-812, release: shop}
    expect: {state: ignored}

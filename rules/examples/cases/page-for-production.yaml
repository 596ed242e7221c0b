apiVersion: guardian/v1
cases:
  - name: an outage in production pages
    finding: &outage
      check: WorkloadFailing
      namespace: shop
      release: shop
      kind: Deployment
      down: true
      namespaceLabels: {env: prod}
    age: 2m
    expect: {severity: critical, receivers: [on-call, chat], repair: none}
  - name: but not in its first minutes
    finding: *outage
    age: 1m
    expect: {state: waiting, receivers: []}
  - name: nor for a Job
    finding: {<<: *outage, kind: Job, down: false}
    age: 1h
    expect: {severity: warning, receivers: [chat]}
  - name: nor elsewhere
    finding: {<<: *outage, namespaceLabels: {env: dev}}
    age: 1h
    expect: {rule: the-rest, receivers: [chat]}

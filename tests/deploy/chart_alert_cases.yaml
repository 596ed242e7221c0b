# For `promtool test rules`, on the chart's rules in the namespace ops, with clusterName eu and releaseNamespace.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: an alert has its release's namespace, holds through a failover, and resolves
    interval: 1m
    input_series:
      - {series: 'guardian_leader{cluster="eu", namespace="ops"}', values: 1 1 0 0 0 1 1 1}
      - series: 'guardian_finding{cluster="eu", namespace="ops", check="ReleaseFailed", release_namespace="edge"}'
        values: 1 1 stale _ _ 1 stale
      - series: 'guardian_finding{cluster="eu", namespace="ops", check="ReleaseFailed", release_namespace="shop",
          exported_namespace="from-a-rule"}'
        values: 1 1 stale _ _ 1 stale
    promql_expr_test:
      - expr: &failed count by (cluster, namespace, guardian_namespace) (ALERTS{alertname="HelmReleaseFailed"})
        eval_time: 1m
        exp_samples: &both
          - {labels: '{cluster="eu", namespace="edge", guardian_namespace="ops"}', value: 1}
          - {labels: '{cluster="eu", namespace="from-a-rule", guardian_namespace="ops"}', value: 1}
      - {expr: *failed, eval_time: 4m, exp_samples: *both}
      - {expr: *failed, eval_time: 5m, exp_samples: *both}
      - {expr: *failed, eval_time: 6m}

  - name: giving the cluster its name does not look like a guardian that is down
    interval: 1m
    input_series:
      - {series: 'guardian_leader{namespace="ops"}', values: 1 stale}
      - {series: 'guardian_leader{cluster="eu", namespace="ops"}', values: _ 1x9}
    alert_rule_test:
      - {eval_time: 9m, alertname: GuardianDown, exp_alerts: []}

  - name: a guardian that was never scraped is down in its own cluster
    interval: 1m
    promql_expr_test:
      - expr: count by (cluster, namespace) (ALERTS{alertname="GuardianDown"})
        eval_time: 2m
        exp_samples: [{labels: '{cluster="eu", namespace="ops"}', value: 1}]

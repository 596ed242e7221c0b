# For `promtool test rules`. Each value in a series is one minute.
rule_files: [../../deploy/chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: an alert holds through a failover, and resolves once the new leader drops the finding
    interval: 1m
    input_series:
      - {series: 'guardian_leader{job="g", namespace="a", instance="1", pod="one"}', values: 1 1 stale}
      - {series: 'guardian_leader{job="g", namespace="a", instance="2", pod="two"}', values: 0x9 1x5}
      - series: 'guardian_finding{job="g", namespace="a", instance="1", pod="one", check="ReleaseVanished",
          severity="critical", release_namespace="edge", release="ngf", team="web"}'
        values: 1 1 stale
      - series: 'guardian_finding{job="g", namespace="a", instance="2", pod="two", check="ReleaseVanished",
          severity="critical", release_namespace="edge", release="ngf", team="web"}'
        values: _x10 1 1 stale
      # Another guardian leads throughout, and has no say in it.
      - {series: 'guardian_leader{job="g", namespace="b", instance="3"}', values: 1x15}
    alert_rule_test:
      - eval_time: 0m
        alertname: HelmReleaseVanished
        exp_alerts: &vanished
          - exp_labels:
              {job: g, namespace: a, check: ReleaseVanished, severity: critical, release_namespace: edge, release: ngf,
               team: web}
            exp_annotations:
              summary: edge/ngf is gone
              description: guardian explain ngf -n edge
      - {eval_time: 2m, alertname: HelmReleaseVanished, exp_alerts: *vanished}
      - {eval_time: 9m, alertname: HelmReleaseVanished, exp_alerts: *vanished}
      - {eval_time: 11m, alertname: HelmReleaseVanished, exp_alerts: *vanished}
      - {eval_time: 12m, alertname: HelmReleaseVanished, exp_alerts: []}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="HelmReleaseVanished"}[1h])
        eval_time: 15m
        exp_samples:
          - labels: '{alertname="HelmReleaseVanished", alertstate="firing", job="g", namespace="a",
              check="ReleaseVanished", severity="critical", release_namespace="edge", release="ngf", team="web"}'
            value: 12
      - expr: &down count by (job, namespace) (ALERTS{alertname="GuardianDown", alertstate="firing"})
        eval_time: 3m
      - {expr: *down, eval_time: 4m, exp_samples: [{labels: '{job="g", namespace="a"}', value: 1}]}
      - {expr: *down, eval_time: 10m}

  - name: a guardian that is down does not hold another guardian's alert
    interval: 1m
    input_series:
      - {series: 'guardian_leader{job="g", namespace="a"}', values: 1 stale}
      - {series: 'guardian_leader{job="g", namespace="b"}', values: 1x5}
      - {series: 'guardian_finding{job="g", namespace="b", check="ObjectMissing"}', values: 1 1 stale}
    alert_rule_test:
      - {eval_time: 2m, alertname: HelmObjectMissing, exp_alerts: []}

  - name: a healthy cluster neither hides another cluster's dead guardian nor resolves its alert
    interval: 1m
    input_series:
      - {series: 'guardian_leader{cluster="eu", job="g", namespace="a"}', values: 1 1 stale}
      - {series: 'guardian_leader{cluster="us", job="g", namespace="a"}', values: 1x5}
      - {series: 'guardian_finding{cluster="eu", job="g", namespace="a", check="ObjectMissing"}', values: 1 1 stale}
      - {series: 'guardian_finding{cluster="us", job="g", namespace="a", check="ObjectMissing"}', values: 1 1 stale}
    promql_expr_test:
      - expr: count by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="HelmObjectMissing", cluster="eu"}', value: 1}
          - {labels: '{alertname="GuardianDown", cluster="eu"}', value: 1}

  - name: a rule's label named namespace cannot make an alert last for ever
    interval: 1m
    input_series:
      - {series: 'guardian_leader{job="g"}', values: 1x5}
      - {series: 'guardian_finding{job="g", namespace="mine", check="ReleaseFailed"}', values: 1 1 stale}
    alert_rule_test:
      - {eval_time: 2m, alertname: HelmReleaseFailed, exp_alerts: []}

  - name: a guardian that was never scraped is down
    interval: 1m
    promql_expr_test:
      - {expr: *down, eval_time: 2m, exp_samples: [{labels: "{}", value: 1}]}

  - name: a healthy guardian raises nothing, however long its interval
    interval: 1m
    input_series:
      - {series: 'guardian_leader{job="g", instance="1"}', values: 1x30}
      - {series: 'guardian_leader{job="g", instance="2"}', values: 0x30}
      - {series: 'guardian_last_scan_timestamp_seconds{job="g", instance="1"}', values: 0x30}
      - {series: 'guardian_scan_interval_seconds{job="g", instance="1"}', values: 3600x30}
      - {series: 'guardian_scan_unknown{job="g", instance="1"}', values: 0x25 1x4}
      - {series: 'guardian_watch_up{job="g", instance="1", watch="pods"}', values: 1x30}
      - {series: 'guardian_receiver_up{job="g", instance="1", receiver="chat"}', values: 1x30}
      - {series: 'guardian_notifications_total{job="g", instance="1", receiver="chat", result="sent"}', values: 0+1x30}
      - {series: 'guardian_rules_reload_success{job="g", instance="1"}', values: 1x30}
      - {series: 'guardian_protection_ended{job="g", instance="1"}', values: 0x30}
      - {series: 'guardian_problem{job="g", instance="1", cause="webhook-unreached"}', values: 0x30}
      - {series: 'guardian_store_unsaved{job="g", instance="1"}', values: 0x30}
      - {series: 'guardian_repairs_total{job="g", instance="1", action="restore", result="done"}', values: 0+1x30}
      - {series: 'guardian_repairs_total{job="g", instance="1", action="restore", result="failed"}', values: 0x30}
      - {series: 'guardian_backups_missing{job="g", instance="1"}', values: 0x25 1x4}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, receiver) (ALERTS{alertstate="firing"})', eval_time: 30m}

  - name: a leader that has never finished a scan is stale
    interval: 1m
    input_series:
      - {series: 'guardian_leader{job="g"}', values: 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - {expr: *firing, eval_time: 5m, exp_samples: [{labels: '{alertname="GuardianStale"}', value: 1}]}

  - name: each of the guardian's own troubles has its alert, which names its cluster
    interval: 1m
    input_series:
      - {series: 'guardian_leader{cluster="eu", job="g"}', values: 1x15}
      - {series: 'guardian_last_scan_timestamp_seconds{cluster="eu", job="g"}', values: 0x15}
      - {series: 'guardian_scan_interval_seconds{cluster="eu", job="g"}', values: 60x15}
      - {series: 'guardian_scan_unknown{cluster="eu", job="g"}', values: 2x15}
      - {series: 'guardian_watch_up{cluster="eu", job="g", watch="pods"}', values: 0x15}
      - {series: 'guardian_receiver_up{cluster="eu", job="g", receiver="chat"}', values: 0x15}
      - {series: 'guardian_notifications_total{cluster="eu", job="g", receiver="hook", result="rejected"}', values: 0 1x14}
      - {series: 'guardian_rules_reload_success{cluster="eu", job="g"}', values: 0x15}
      - {series: 'guardian_protection_ended{cluster="eu", job="g"}', values: 1x15}
      - {series: 'guardian_store_unsaved{cluster="eu", job="g"}', values: 3x15}
      - {series: 'guardian_backups_missing{cluster="eu", job="g"}', values: 1x15}
      - {series: 'guardian_problem{cluster="eu", job="g", cause="webhook-unreached"}', values: 1x15}
      - {series: 'guardian_problem{cluster="eu", job="g", cause="matches-nothing"}', values: 1x15}
      # The guardian of another cluster scans on time.
      - {series: 'guardian_last_scan_timestamp_seconds{cluster="us", job="g"}', values: 0+60x15}
      - {series: 'guardian_scan_interval_seconds{cluster="us", job="g"}', values: 60x15}
    promql_expr_test:
      - expr: count by (alertname, receiver) (ALERTS{alertstate="firing", cluster="eu"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="GuardianStale"}', value: 1}
          - {labels: '{alertname="GuardianBlind"}', value: 1}
          - {labels: '{alertname="GuardianWatchDown"}', value: 1}
          - {labels: '{alertname="GuardianReceiverDown", receiver="chat"}', value: 1}
          - {labels: '{alertname="GuardianNoticesRejected", receiver="hook"}', value: 1}
          - {labels: '{alertname="GuardianRulesRefused"}', value: 1}
          - {labels: '{alertname="GuardianProtectionEnded"}', value: 1}
          - {labels: '{alertname="GuardianStoreFailing"}', value: 1}
          - {labels: '{alertname="GuardianBackupsMissing"}', value: 1}
          - {labels: '{alertname="GuardianWebhookUnreached"}', value: 1}
          - {labels: '{alertname="GuardianMatchesNothing"}', value: 1}

  - name: one failed repair alerts for half an hour
    interval: 1m
    input_series:
      - {series: 'guardian_repairs_total{cluster="eu", job="g", action="rollback", result="failed"}', values: 0 0 1x40}
    alert_rule_test:
      - {eval_time: 1m, alertname: GuardianRepairFailed, exp_alerts: []}
      - eval_time: 2m
        alertname: GuardianRepairFailed
        exp_alerts: &failed
          - exp_labels: {cluster: eu, job: g, action: rollback, severity: warning}
            exp_annotations:
              summary: helm-guardian's rollback of a release has failed, or left it incomplete
              description: guardian history --since 1h
      - {eval_time: 30m, alertname: GuardianRepairFailed, exp_alerts: *failed}
      - {eval_time: 33m, alertname: GuardianRepairFailed, exp_alerts: []}

  - name: a partial repair alerts, and one that is done or held does not
    interval: 1m
    input_series:
      - {series: 'guardian_repairs_total{job="g", action="restore", result="partial"}', values: 0 0 1}
      - {series: 'guardian_repairs_total{job="g", action="unlock", result="done"}', values: 0 0 1}
      - {series: 'guardian_repairs_total{job="g", action="unlock", result="held"}', values: 0 0 1}
    promql_expr_test:
      - expr: count by (action) (ALERTS{alertname="GuardianRepairFailed", alertstate="firing"})
        eval_time: 2m
        exp_samples: [{labels: '{action="restore"}', value: 1}]

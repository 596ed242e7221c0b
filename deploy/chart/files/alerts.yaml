# Prometheus loads this file as it is, and the chart's PrometheusRule is made from it.
# A guardian is a cluster, a job and a namespace, and any of these labels may be absent.
# The chart narrows each matcher on `job` to its own guardian.
# The links to the runbooks are comments until the chart, or you, put the URL of a copy of docs/ into them.
groups:
  # `make generate` writes this group from the registry of checks.
  # A finding has already waited out its rule's `for`, and carries its own severity.
  # The second half of each expression holds a firing alert while its guardian has no leader, for up to a day.
  - name: helm-guardian.findings
    rules:
      - alert: HelmReleasePending
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="ReleasePending"})
          or max without (alertname, alertstate) (ALERTS{alertname="HelmReleasePending"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "{{ $labels.release_namespace }}/{{ $labels.release }} is stuck pending"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#releasepending

      - alert: HelmReleaseUninstalling
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="ReleaseUninstalling"})
          or max without (alertname, alertstate) (ALERTS{alertname="HelmReleaseUninstalling"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "{{ $labels.release_namespace }}/{{ $labels.release }} is stuck uninstalling"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#releaseuninstalling

      - alert: HelmReleaseFailed
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="ReleaseFailed"})
          or max without (alertname, alertstate) (ALERTS{alertname="HelmReleaseFailed"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "{{ $labels.release_namespace }}/{{ $labels.release }} has failed"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#releasefailed

      - alert: HelmRecordUnreadable
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="RecordUnreadable"})
          or max without (alertname, alertstate) (ALERTS{alertname="HelmRecordUnreadable"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "{{ $labels.release_namespace }}/{{ $labels.release }} has a record that cannot be read"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#recordunreadable

      - alert: HelmRecordNearLimit
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="RecordNearLimit"})
          or max without (alertname, alertstate) (ALERTS{alertname="HelmRecordNearLimit"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "{{ $labels.release_namespace }}/{{ $labels.release }} has a record near the 1 MiB limit"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#recordnearlimit

      - alert: HelmReleaseVanished
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="ReleaseVanished"})
          or max without (alertname, alertstate) (ALERTS{alertname="HelmReleaseVanished"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "{{ $labels.release_namespace }}/{{ $labels.release }} is gone"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#releasevanished

      - alert: HelmReleaseOrphaned
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="ReleaseOrphaned"})
          or max without (alertname, alertstate) (ALERTS{alertname="HelmReleaseOrphaned"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "{{ $labels.release_namespace }}/{{ $labels.release }} has lost its records, and its objects still run"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#releaseorphaned

      - alert: HelmReleaseReinstalled
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="ReleaseReinstalled"})
          or max without (alertname, alertstate) (ALERTS{alertname="HelmReleaseReinstalled"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "{{ $labels.release_namespace }}/{{ $labels.release }} was removed and installed again"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#releasereinstalled

      - alert: HelmReleaseReplaced
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="ReleaseReplaced"})
          or max without (alertname, alertstate) (ALERTS{alertname="HelmReleaseReplaced"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "{{ $labels.release_namespace }}/{{ $labels.release }} was replaced by a different chart"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#releasereplaced

      - alert: HelmReleaseDowngraded
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="ReleaseDowngraded"})
          or max without (alertname, alertstate) (ALERTS{alertname="HelmReleaseDowngraded"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "{{ $labels.release_namespace }}/{{ $labels.release }} has gone back to an older version"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#releasedowngraded

      - alert: HelmObjectMissing
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="ObjectMissing"})
          or max without (alertname, alertstate) (ALERTS{alertname="HelmObjectMissing"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "{{ $labels.release_namespace }}/{{ $labels.release }}: {{ $labels.object_kind }} {{ $labels.object_name }} is missing"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#objectmissing

      - alert: HelmObjectRecreated
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="ObjectRecreated"})
          or max without (alertname, alertstate) (ALERTS{alertname="HelmObjectRecreated"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "{{ $labels.release_namespace }}/{{ $labels.release }}: {{ $labels.object_kind }} {{ $labels.object_name }} was deleted and made again"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#objectrecreated

      - alert: HelmObjectTerminating
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="ObjectTerminating"})
          or max without (alertname, alertstate) (ALERTS{alertname="HelmObjectTerminating"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "{{ $labels.release_namespace }}/{{ $labels.release }}: {{ $labels.object_kind }} {{ $labels.object_name }} is stuck terminating"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#objectterminating

      - alert: HelmApiRemoved
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="ApiRemoved"})
          or max without (alertname, alertstate) (ALERTS{alertname="HelmApiRemoved"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "{{ $labels.release_namespace }}/{{ $labels.release }} uses an API that is no longer served"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#apiremoved

      - alert: HelmWorkloadFailing
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="WorkloadFailing"})
          or max without (alertname, alertstate) (ALERTS{alertname="HelmWorkloadFailing"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "{{ $labels.release_namespace }}/{{ $labels.release }}: {{ $labels.object_kind }} {{ $labels.object_name }} is failing"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#workloadfailing

      - alert: HelmWorkloadUnavailable
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="WorkloadUnavailable"})
          or max without (alertname, alertstate) (ALERTS{alertname="HelmWorkloadUnavailable"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "{{ $labels.release_namespace }}/{{ $labels.release }}: {{ $labels.object_kind }} {{ $labels.object_name }} has too few ready replicas"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#workloadunavailable

      - alert: HelmRolloutStalled
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="RolloutStalled"})
          or max without (alertname, alertstate) (ALERTS{alertname="HelmRolloutStalled"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "{{ $labels.release_namespace }}/{{ $labels.release }}: {{ $labels.object_kind }} {{ $labels.object_name }} has stopped rolling out"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#rolloutstalled

      - alert: HelmDependencyMissing
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="DependencyMissing"})
          or max without (alertname, alertstate) (ALERTS{alertname="HelmDependencyMissing"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "{{ $labels.release_namespace }}/{{ $labels.release }} has lost something that it needs"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#dependencymissing

      - alert: HelmDataLost
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="DataLost"})
          or max without (alertname, alertstate) (ALERTS{alertname="HelmDataLost"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "{{ $labels.release_namespace }}/{{ $labels.release }} has lost data"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#datalost

      - alert: HelmDataCutOff
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="DataCutOff"})
          or max without (alertname, alertstate) (ALERTS{alertname="HelmDataCutOff"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "{{ $labels.release_namespace }}/{{ $labels.release }} is cut off from its data"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#datacutoff

      - alert: HelmBackendMissing
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="BackendMissing"})
          or max without (alertname, alertstate) (ALERTS{alertname="HelmBackendMissing"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "{{ $labels.release_namespace }}/{{ $labels.release }} cannot be reached, although its pods are ready"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#backendmissing

      - alert: HelmCrdOutdated
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="CrdOutdated"})
          or max without (alertname, alertstate) (ALERTS{alertname="HelmCrdOutdated"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "{{ $labels.release_namespace }}/{{ $labels.release }} has a CRD that is older than its chart's"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#crdoutdated

      - alert: HelmObjectDrifted
        expr: |
          max without (instance, pod, node, pod_template_hash, kubernetes_pod_name, kubernetes_node)
            (guardian_finding{job!="", check="ObjectDrifted"})
          or max without (alertname, alertstate) (ALERTS{alertname="HelmObjectDrifted"})
            and on (cluster, job, namespace) last_over_time(guardian_leader{job!=""}[1d])
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
        annotations:
          summary: "{{ $labels.release_namespace }}/{{ $labels.release }} has an object that differs from its manifest"
          description: "guardian explain {{ $labels.release }} -n {{ $labels.release_namespace }}"
          # runbook_url: docs/checks.md#objectdrifted

  - name: helm-guardian.health
    rules:
      - alert: GuardianDown
        expr: |
          max by (cluster, job, namespace) (last_over_time(guardian_leader{job!=""}[1d]))
            unless on (cluster, job, namespace) guardian_leader{job!=""} == 1
          or absent_over_time(guardian_leader{job!=""}[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica of helm-guardian leads, so nothing guards the releases"
          # runbook_url: docs/metrics.md#guardiandown

      - alert: GuardianStale
        expr: |
          max by (cluster, job, namespace) (guardian_leader{job!=""} == 1)
          unless on (cluster, job, namespace)
            time() - guardian_last_scan_timestamp_seconds{job!=""} < 2 * guardian_scan_interval_seconds{job!=""} + 60
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "helm-guardian has stopped finishing its scans"
          # runbook_url: docs/metrics.md#guardianstale

      - alert: GuardianBlind
        expr: |
          max by (cluster, job, namespace) (guardian_scan_unknown{job!=""}) > 0
        for: 10m
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: "helm-guardian cannot read part of what it guards"
          # runbook_url: docs/metrics.md#guardianblind

      - alert: GuardianWatchDown
        expr: |
          count by (cluster, job, namespace) (guardian_watch_up{job!=""} == 0)
        for: 10m
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: "helm-guardian sees some changes only at its next full scan"
          # runbook_url: docs/metrics.md#guardianwatchdown

      - alert: GuardianReceiverDown
        expr: |
          min by (cluster, job, namespace, receiver) (guardian_receiver_up{job!=""}) == 0
        for: 5m
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: "helm-guardian cannot reach the receiver {{ $labels.receiver }}"
          # runbook_url: docs/metrics.md#guardianreceiverdown

      - alert: GuardianNoticesRejected
        expr: |
          sum by (cluster, job, namespace, receiver)
            (increase(guardian_notifications_total{job!="", result=~"rejected|dropped"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The receiver {{ $labels.receiver }} has refused or missed notifications from helm-guardian"
          # runbook_url: docs/metrics.md#guardiannoticesrejected

      - alert: GuardianRulesRefused
        expr: |
          min by (cluster, job, namespace) (guardian_rules_reload_success{job!=""}) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "helm-guardian has refused its new rules, and goes on with the last good ones"
          # runbook_url: docs/metrics.md#guardianrulesrefused

      - alert: GuardianProtectionEnded
        expr: |
          max by (cluster, job, namespace) (guardian_protection_ended{job!=""}) == 1
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A change of helm-guardian's rules has ended all protection, all backups or all notifications"
          # runbook_url: docs/metrics.md#guardianprotectionended

      - alert: GuardianStoreFailing
        expr: |
          max by (cluster, job, namespace) (guardian_store_unsaved{job!=""}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "helm-guardian cannot write to its store"
          # runbook_url: docs/metrics.md#guardianstorefailing

      - alert: GuardianRepairFailed
        expr: |
          sum by (cluster, job, namespace, action)
            (increase(guardian_repairs_total{job!="", result=~"failed|partial"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "helm-guardian's {{ $labels.action }} of a release has failed, or left it incomplete"
          description: guardian history --since 1h
          # runbook_url: docs/metrics.md#guardianrepairfailed

      - alert: GuardianBackupsMissing
        expr: |
          max by (cluster, job, namespace) (guardian_backups_missing{job!=""}) > 0
        for: 10m
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: "helm-guardian lacks a current backup of a release that its rules select"
          # runbook_url: docs/metrics.md#guardianbackupsmissing

      - alert: GuardianWebhookUnreached
        expr: |
          max by (cluster, job, namespace) (guardian_problem{job!="", cause="webhook-unreached"}) == 1
        for: 2m
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The API server does not reach helm-guardian's webhook, so no removal is refused"
          description: guardian status
          # runbook_url: docs/metrics.md#guardianwebhookunreached

      - alert: GuardianMatchesNothing
        expr: |
          max by (cluster, job, namespace) (guardian_problem{job!="", cause="matches-nothing"}) == 1
        for: 10m
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: "An entry of helm-guardian's protect or backup matches no release"
          description: guardian status
          # runbook_url: docs/metrics.md#guardianmatchesnothing

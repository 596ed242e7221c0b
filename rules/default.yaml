# The built-in rules. They follow your own, and supply whatever one of yours leaves out.
apiVersion: guardian/v1
rules:
  - {name: default-stale-manifest, check: [ObjectMissing, ApiRemoved, ReleaseOrphaned], match: {cause: stale-manifest}, severity: info, for: 0s, notify: []}
  - {name: default-release-pending, check: ReleasePending, severity: critical, for: 15m}
  - {name: default-release-uninstalling-down, check: ReleaseUninstalling, match: {down: true}, severity: critical, for: 30s}
  - {name: default-release-uninstalling, check: ReleaseUninstalling, severity: critical, for: 5m}
  - {name: default-release-failed, check: ReleaseFailed, severity: warning, for: 0s}
  - {name: default-release-vanished, check: ReleaseVanished, severity: critical, for: 0s}
  - {name: default-release-orphaned, check: ReleaseOrphaned, severity: warning, for: 0s}
  - {name: default-release-reinstalled, check: ReleaseReinstalled, severity: warning, for: 0s}
  - {name: default-record-unreadable, check: RecordUnreadable, severity: warning, for: 0s}
  - {name: default-record-near-limit, check: RecordNearLimit, severity: info, for: 0s}
  - {name: default-job-removed, check: ObjectMissing, match: {cause: job-removed}, severity: info, for: 0s, notify: []}
  - {name: default-object-missing, check: ObjectMissing, severity: critical, for: 0s}
  - {name: default-object-recreated, check: ObjectRecreated, severity: info, for: 0s}
  - {name: default-object-terminating, check: ObjectTerminating, severity: warning, for: 10m}
  - {name: default-crd-deleted, check: ApiRemoved, match: {cause: crd-deleted}, severity: critical, for: 0s}
  - {name: default-api-removed, check: ApiRemoved, severity: warning, for: 0s}
  - {name: default-claim-missing, check: DependencyMissing, match: {kind: PersistentVolumeClaim}, severity: critical, for: 0s}
  - {name: default-dependency-missing, check: DependencyMissing, severity: critical, for: 1m}
  - {name: default-data-lost, check: DataLost, severity: warning, for: 0s}
  - {name: default-backend-missing, check: BackendMissing, severity: warning, for: 5m}
  - {name: default-workload-failing-down, check: WorkloadFailing, match: {down: true}, severity: critical, for: 2m}
  - {name: default-workload-failing, check: WorkloadFailing, severity: warning, for: 2m}
  - {name: default-workload-unavailable-down, check: WorkloadUnavailable, match: {down: true}, severity: critical, for: 10m}
  - {name: default-workload-unavailable, check: WorkloadUnavailable, severity: warning, for: 10m}
  - {name: default-rollout-stalled, check: RolloutStalled, severity: warning, for: 10m}
  - {name: default-rules-refused, check: RulesRefused, severity: warning, for: 0s}
  - {name: default-protection-ended, check: ProtectionEnded, severity: warning, for: 0s}

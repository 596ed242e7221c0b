# The built-in rules. They follow your own, and supply whatever one of yours leaves out.
apiVersion: guardian/v1
rules:
  - {name: default-release-pending, check: ReleasePending, severity: critical, for: 15m}
  - {name: default-release-uninstalling-down, check: ReleaseUninstalling, match: {down: true}, severity: critical, for: 30s}
  - {name: default-release-uninstalling, check: ReleaseUninstalling, severity: critical, for: 5m}
  - {name: default-release-failed, check: ReleaseFailed, severity: warning, for: 0s}
  - {name: default-release-vanished, check: ReleaseVanished, severity: critical, for: 0s}
  - {name: default-release-orphaned, check: ReleaseOrphaned, severity: warning, for: 0s}
  - {name: default-release-reinstalled, check: ReleaseReinstalled, severity: warning, for: 0s}
  - {name: default-record-unreadable, check: RecordUnreadable, severity: warning, for: 0s}
  - {name: default-record-near-limit, check: RecordNearLimit, severity: info, for: 0s}
  - {name: default-object-missing, check: ObjectMissing, severity: critical, for: 0s}
  - {name: default-object-recreated, check: ObjectRecreated, severity: info, for: 0s}
  - {name: default-object-terminating, check: ObjectTerminating, severity: warning, for: 10m}
  - {name: default-api-removed, check: ApiRemoved, severity: warning, for: 0s}
  - {name: default-workload-failing-down, check: WorkloadFailing, match: {down: true}, severity: critical, for: 2m}
  - {name: default-workload-failing, check: WorkloadFailing, severity: warning, for: 2m}
  - {name: default-workload-unavailable-down, check: WorkloadUnavailable, match: {down: true}, severity: critical, for: 10m}
  - {name: default-workload-unavailable, check: WorkloadUnavailable, severity: warning, for: 10m}
  - {name: default-rollout-stalled, check: RolloutStalled, severity: warning, for: 10m}
  - {name: default-rules-refused, check: RulesRefused, severity: warning, for: 0s}
  - {name: default-protection-ended, check: ProtectionEnded, severity: warning, for: 0s}

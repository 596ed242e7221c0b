# The least that `guardian explain --audit-log` needs. It logs no object's body: see docs/commands.md.
# Give it to the API server as --audit-policy-file, together with --audit-log-path.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: None
    resources:
      - {group: "", resources: [events]}
      - {group: events.k8s.io, resources: [events]}
  # A delete's body holds its options, never the object, and only they tell a dry run from the real thing.
  - level: Request
    verbs: [delete, deletecollection]
  # Helm's records. They hold passwords, so never raise this level.
  - level: Metadata
    verbs: [create, update, patch]
    resources:
      - {group: "", resources: [secrets, configmaps]}

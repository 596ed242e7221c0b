"""Reads Kubernetes audit logs, and reports who did what to a release. The caller does all the I/O."""

"""Reads Kubernetes audit logs, and says who did what to a release. Pure: the caller brings the bytes."""

"""Helm's record and manifest formats. This package does no I/O and reads no clock."""

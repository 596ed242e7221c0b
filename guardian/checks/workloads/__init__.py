"""Checks on the health of workloads."""

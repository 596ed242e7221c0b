"""Turns a workload and its pods into a verdict and a sentence. This package does no I/O."""

"""Turns a release's view and memory into findings. This package does no I/O."""

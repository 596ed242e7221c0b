"""Reads the cluster into a view of each release."""

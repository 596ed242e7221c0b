"""Tells receivers."""

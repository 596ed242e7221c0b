"""Helm's record and manifest formats. Pure."""

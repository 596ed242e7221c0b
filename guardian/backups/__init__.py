"""Keeps a copy of each release's last good record, and carries the copies between stores."""

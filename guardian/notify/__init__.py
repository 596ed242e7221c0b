"""Sends notices to receivers, with one notifier for each kind of receiver."""

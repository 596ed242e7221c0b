"""Tells receivers of findings and of the trail's entries."""

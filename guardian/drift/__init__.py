"""Compares a manifest's object with the live one, by its managedFields. It needs no write access and does no I/O."""

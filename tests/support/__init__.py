"""Helpers that tests share. The fixtures are in tests/conftest.py."""

"""Judges each release, and keeps its memory and its trail."""

"""Checks on a release as a whole: what its newest record says, and whether it is there at all."""

"""The data that every other package shares: identifiers, findings, the trail, the memory and the view."""

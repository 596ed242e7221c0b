"""The checks. Each one owns its reads, its memory and its findings."""

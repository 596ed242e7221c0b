"""ObjectDrifted: a live object differs from its manifest."""

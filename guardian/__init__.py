"""Guards Helm releases. Only the names exported here are a public API."""

__all__ = ["__version__"]
__version__ = "0.1.0"

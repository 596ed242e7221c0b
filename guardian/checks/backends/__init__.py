"""BackendMissing: traffic cannot reach a release's pods."""

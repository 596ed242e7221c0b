"""The validating webhook: it notes who acts on a release, and refuses the removal of a protected one."""

"""DependencyMissing: something that a release needs besides its manifest has gone."""

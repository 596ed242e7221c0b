"""The status page. It draws what the daemon hands it, and never reads the cluster itself."""

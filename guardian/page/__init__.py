"""The status page. It shows what the daemon already holds, and never reads the cluster."""

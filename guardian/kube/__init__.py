"""The Kubernetes API: credentials, requests, discovery, lists and watches."""

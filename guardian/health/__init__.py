"""From a workload and its pods to a verdict and a sentence. Pure."""

"""`make bench`: whole processes, measured on a synthetic fleet in a real control plane."""

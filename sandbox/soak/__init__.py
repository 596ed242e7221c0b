"""Random Helm work and faults against two replicas, judged against a record of what was done."""

"""The repairs. Each reads the cluster into a plan, which only the gate carries out."""

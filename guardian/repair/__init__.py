"""The repair actions. Each action reads the cluster and makes a plan, which only the gate carries out."""

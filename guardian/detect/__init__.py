"""From a snapshot and memory to findings. Pure."""

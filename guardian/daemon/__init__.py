"""`guardian run`: the schedule, the watches, the lease, delivery and HTTP around the engine's pass."""

"""`guardian run`: the controller around the reconciler, with its watches, its Lease, delivery and HTTP."""

"""`guardian plan`: what a Helm operation would do, before it is run."""

"""What long-running parts are made of: threads, scheduled jobs, the log and the work queue."""

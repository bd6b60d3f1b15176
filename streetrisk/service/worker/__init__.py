"""The worker process that runs jobs."""

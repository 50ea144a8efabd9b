"""A reference executor: it reports its host, and runs the tasks that are placed there."""

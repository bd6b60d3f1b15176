"""Use cases and durable jobs: the one place where the store, the models and geometry meet."""

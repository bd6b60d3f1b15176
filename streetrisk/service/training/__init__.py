"""Training use cases."""

"""Data sets, losses, loops and metrics for the models."""

"""Data sets, losses, training loops and metrics of the clip models."""

"""Submitting, dispatching and cancelling jobs."""

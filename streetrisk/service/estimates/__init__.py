"""Estimates at points."""

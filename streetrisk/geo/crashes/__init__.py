"""Crash files: reading one, and merging several."""

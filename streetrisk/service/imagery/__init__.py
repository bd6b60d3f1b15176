"""Fetching and scoring the panoramas of an imagery provider."""

"""Imagery providers, which find panoramas by position: Panoramax, Mapillary or a local directory."""

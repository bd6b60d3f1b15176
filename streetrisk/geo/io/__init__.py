"""Readers and writers of GIS file formats."""

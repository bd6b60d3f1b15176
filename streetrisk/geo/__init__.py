"""Geometry, H3 cells, street networks, crash files, file formats and tiles. Imports no database and no torch."""

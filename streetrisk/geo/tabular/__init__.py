"""Readers of CSV and Excel tables, and parsers of their columns."""

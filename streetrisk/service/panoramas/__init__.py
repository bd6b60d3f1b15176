"""Panoramas: analysis, storage, bulk import and rescoring."""

"""Maps where pedestrians are likely to be hit."""

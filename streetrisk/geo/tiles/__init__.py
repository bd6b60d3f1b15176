"""Web Mercator tiles, and their vector and PNG encodings."""

"""Map layers: tiles, features, exports and styles."""

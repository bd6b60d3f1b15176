"""Training of a collision module on cached detector embeddings."""

"""Image files: decoding, metadata, projection and annotation. This package needs no torch."""

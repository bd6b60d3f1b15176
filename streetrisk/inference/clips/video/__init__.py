"""Video decoding and resampling. This package does not import torch."""

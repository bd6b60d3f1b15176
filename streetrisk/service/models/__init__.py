"""Stored models: detectors, clip scorers and the collision modules of areas."""

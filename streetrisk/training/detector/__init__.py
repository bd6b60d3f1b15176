"""Training and evaluation of the compact street detector, and the loss and loop that all detectors share."""

"""The detection pipeline: from an image, through its views and the DINO network, to merged detections."""

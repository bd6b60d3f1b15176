"""Road-user detectors: pretrained DETR, and the trainable detectors of the CADP paper."""

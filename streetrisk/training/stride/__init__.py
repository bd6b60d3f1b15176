"""The experiments of the STRIDE paper, on its data set or on any COCO file."""

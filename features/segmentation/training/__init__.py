"""Training of the U-Net segmenter. Requires the `segmenter-training` extra."""

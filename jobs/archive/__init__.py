"""Finds, labels and decodes the images and masks in the sources."""

"""Conversion, orientation and resampling of images and masks."""

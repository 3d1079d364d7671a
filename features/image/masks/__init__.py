"""Interpret mask files: which pixels are the lesion."""

"""Argument types, URLs and safe file output."""

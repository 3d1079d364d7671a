"""Merging of the small arrays that runs with few new images leave behind."""

"""Finds copies of a photograph and second photographs of a lesion, by their pixels alone."""

"""Worker pools, and the set-up that all worker tasks share."""

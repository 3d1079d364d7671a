"""The extraction stage: from stored pixels to stored features."""

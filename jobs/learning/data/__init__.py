"""The labeled rows of a store, and their division into training and test sets."""

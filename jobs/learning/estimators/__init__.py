"""Classifiers, the preprocessing that they learn, and their scikit-learn adapters."""

"""Splits, estimators, searches, metrics and the saved model."""

"""The Python API for notebooks: images in memory, scikit-learn estimators and data frames."""

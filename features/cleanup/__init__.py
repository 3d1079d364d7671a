"""Artifact removal and color correction. `features.cleanup.steps.clean_image` runs the steps.

Every command reads `VERSION`, so this module must not import OpenCV or numba.
"""

VERSION = 1
"""Increment this when the output of a step changes. It is part of every family's fingerprint."""

"""Test scores, confounding checks and feature importance."""

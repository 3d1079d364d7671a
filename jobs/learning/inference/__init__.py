"""What is done with a saved model: novelty checks, attribution and recalibration."""

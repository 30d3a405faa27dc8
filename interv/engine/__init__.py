"""A sweep from end to end: plan, fit, generate, score and record."""

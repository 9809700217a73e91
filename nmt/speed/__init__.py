"""Faster ways to run the model's own modules, with the same results."""

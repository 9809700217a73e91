"""Faster ways to run the model's own modules, with the same results, and the choice of device and precision."""

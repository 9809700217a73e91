"""Finding and scoring translations, on ids. The searches are NumPy, and serve a checkpoint and an export alike."""

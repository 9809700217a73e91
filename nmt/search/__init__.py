"""Finding and scoring translations, on ids. The searches are NumPy, so they serve torch and exports alike."""

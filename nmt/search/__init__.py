"""Finding and scoring translations, on ids."""

"""Normalising and tokenizing, and what is known of languages, scripts and documents."""

"""Scoring translations, for validation, the test split, nmt-evaluate and the report."""

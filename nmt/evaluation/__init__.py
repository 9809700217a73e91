"""Translating a corpus and scoring the output, for validation, the test split, nmt-evaluate and the report."""

"""Translating sentences and documents, with a checkpoint or an export."""

"""Scores, from 0 to 100, against raw references."""

"""Normalising and tokenizing."""

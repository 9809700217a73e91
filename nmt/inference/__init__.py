"""The checkpoint format, and translating with a checkpoint."""

"""Running text, without torch."""

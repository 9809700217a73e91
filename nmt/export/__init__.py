"""A trained model as a folder that translates without torch."""

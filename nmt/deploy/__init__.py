"""A trained model in others' hands: an export, a page and a server."""

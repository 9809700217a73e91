"""Models behind LibreTranslate's HTTP API."""

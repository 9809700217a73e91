"""The default settings, shipped as `nmt.conf`."""

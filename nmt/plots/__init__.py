"""Figures. Users' text is drawn as it is, never parsed as mathematics."""

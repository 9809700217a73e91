"""The settings: their types and ranges, and composing them from conf/."""

"""Run folders, sweeps and comparing runs, without torch."""

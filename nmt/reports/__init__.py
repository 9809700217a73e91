"""Evaluation, its HTML report, and the leaderboard."""

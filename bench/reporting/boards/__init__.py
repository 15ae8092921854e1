"""Leaderboards: filed runs and published figures, and the pages generated from both."""

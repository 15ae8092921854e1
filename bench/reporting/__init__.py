"""Tables, plots, leaderboards and submissions."""

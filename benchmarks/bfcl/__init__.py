"""Accuracy, on the Berkeley Function Calling Leaderboard."""

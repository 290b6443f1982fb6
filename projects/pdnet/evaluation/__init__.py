"""Scores and benchmark submissions."""

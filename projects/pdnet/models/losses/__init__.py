"""Losses on rows of class scores."""

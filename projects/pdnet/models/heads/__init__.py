"""Classifiers on the branches' outputs."""

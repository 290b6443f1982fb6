"""Fusion between the branches."""

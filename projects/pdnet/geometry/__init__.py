"""Cameras, voxels and point-pixel links, as plain functions on tensors.

Shapes everywhere: B scenes, V views, N points, M voxels, P pairs, K classes.
"""

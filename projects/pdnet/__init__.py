"""Segment point clouds and their images together from few labels.

Importing this package is cheap. `pdnet.plugin` registers everything with mmdetection3d.
"""

__version__ = '0.1.0'

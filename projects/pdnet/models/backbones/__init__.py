"""The 3D and 2D branches.

A branch has `out_channels`, and `sites`: the (level or stride, channels) of each place where it
meets the other branch. Its `run` is a generator that yields its features at each site, is sent the
fused ones back, and returns its output.
"""

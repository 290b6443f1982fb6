"""Triton kernels. Importing a module of this package imports Triton.

Row counts are marked `do_not_specialize` and widths are ordinary arguments, so that a network
needs few compiled variants and a new batch needs none.
"""

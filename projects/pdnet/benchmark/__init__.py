"""Timings of pdnet and its peers, on the same inputs and in the same run."""

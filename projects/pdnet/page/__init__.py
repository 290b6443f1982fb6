"""The page of `pdnet label`, on viser. What it does to a root, a `Session` does."""

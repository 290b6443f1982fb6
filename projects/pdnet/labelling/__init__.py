"""Labels from a few clicks: features of a scan, the quick model, and what to label next."""

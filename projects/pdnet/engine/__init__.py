"""The runner, the training loop and their hooks."""

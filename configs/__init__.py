"""The shipped configs; installed as `pdnet.configs`."""

"""Pictures of scenes and scores, the interactive viewer, and figures for logging back ends."""

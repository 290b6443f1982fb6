"""Pictures of scenes, predictions and scores."""

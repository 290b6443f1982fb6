"""From a scene folder to flat batches: splits, dataset, transforms and sampler."""

"""What runs in the workers. It imports nothing of the engine, so that they start quickly."""

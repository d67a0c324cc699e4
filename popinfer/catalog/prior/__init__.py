"""The sampling prior, and its density in a model's coordinates."""

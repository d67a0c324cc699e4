"""Load samples from files or Python objects, and validate their columns."""

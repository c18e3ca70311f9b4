"""The global phase: weighted clustering methods that work on a summary's entries."""

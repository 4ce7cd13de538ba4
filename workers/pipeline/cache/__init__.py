"""A provider's cache: where to write to it, for how long, and what it holds."""

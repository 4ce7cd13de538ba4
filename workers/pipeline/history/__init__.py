"""From bytes to a request, and from a request to a chain of blocks."""

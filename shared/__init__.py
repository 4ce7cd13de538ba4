"""What the edge and the workers agree on: config, dialects, Redis keys and the queue protocol."""

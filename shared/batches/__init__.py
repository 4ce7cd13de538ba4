"""Batches as Redis holds them. The edge writes a batch and its job; a worker adds the results."""

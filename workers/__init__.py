"""What takes work from Redis: provider calls, batches and the usage aggregator."""

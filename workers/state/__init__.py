"""What workers keep in Redis. Each module loads and stores one thing; the stages decide what it means."""

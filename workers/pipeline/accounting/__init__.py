"""What a finished attempt cost, and what it leaves for the next call."""

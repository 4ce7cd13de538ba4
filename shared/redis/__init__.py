"""The connection to Redis, and the name of every key in it."""

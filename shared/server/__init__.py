"""What every process that listens has in common: how it starts and stops, and who may call it."""

"""The command line. It wires the edge, the workers and what they share together."""

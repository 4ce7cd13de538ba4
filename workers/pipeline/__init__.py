"""The stages of a call, as pure functions."""

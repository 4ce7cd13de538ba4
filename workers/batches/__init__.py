"""Runs batches. `runner` takes a batch's job and gives it a turn: start reading there."""

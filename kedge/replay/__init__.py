"""`kedge replay`: recorded calls through the real pipeline, offline, and their bill with and without Kedge."""

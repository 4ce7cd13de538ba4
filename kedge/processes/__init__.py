"""The commands that check, start and supervise Kedge's own processes."""

"""The HTTP face of Kedge: it authenticates a call, queues it and relays the reply."""

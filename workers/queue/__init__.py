"""The worker's end of the queue: `intake` claims a call, `fetch` gets its body, `edge_channel` sends its reply."""

"""How a call and its reply travel between an edge and a worker."""

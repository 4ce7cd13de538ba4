# Set KEDGE_REDIS_URL (or REDIS_URL) and KEDGE_SECRET. To serve other hosts, set KEDGE_CONFIG and KEDGE_HOST too.
web: kedge edge
worker: kedge worker
aggregator: kedge aggregator

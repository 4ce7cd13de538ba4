# Needs kedge.toml, .env and providers.env beside it: see docs/fleet.md.
name: kedge

x-role: &role
  image: kedge:0.1.0
  pull_policy: never
  environment:
    KEDGE_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379
    KEDGE_DATABASE_URL: ${KEDGE_DATABASE_URL:-sqlite:////var/lib/kedge/usage.sqlite} # Only the aggregator opens it.
    KEDGE_SECRET: ${KEDGE_SECRET:?set it in .env}
  configs:
    - source: kedge
      target: /etc/kedge/kedge.toml
  depends_on:
    redis:
      condition: service_healthy
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8484/readyz', timeout=4)"]
    interval: 15s
    start_period: 30s
  restart: unless-stopped
  stop_grace_period: 620s # Longer than limits.drain_seconds.
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  edge:
    <<: *role
    command: [edge]
    ports:
      - 127.0.0.1:8484:8484 # Plain HTTP. Other hosts should come through a proxy that ends TLS.
    depends_on: [worker] # So that it stops first, while workers can still finish its calls.

  worker:
    <<: *role
    command: [worker, --port, "8484"]
    env_file: providers.env
    deploy:
      replicas: 2

  aggregator:
    <<: *role
    command: [aggregator, --port, "8484"]
    volumes:
      - usage:/var/lib/kedge

  redis:
    image: redis:7.4
    user: redis
    # The config comes on standard input, which keeps the password off the command line.
    command:
      - bash
      - -c
      - exec redis-server - < <(printf '%s\n' "requirepass $$REDISCLI_AUTH" 'appendonly yes' 'save ""' 'maxmemory 1gb' 'maxmemory-policy noeviction' 'client-output-buffer-limit pubsub 512mb 0 0')
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      start_period: 120s
    restart: unless-stopped

configs:
  kedge:
    file: kedge.toml

volumes:
  redis:
  usage:

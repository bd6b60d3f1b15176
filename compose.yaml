# The service on one host. docs/operations.md has the three commands that start it.
name: streetrisk

x-environment: &environment
  STREETRISK_DATABASE_URL: postgresql://streetrisk@postgis/streetrisk
  STREETRISK_REDIS_URL: redis://redis
  PGPASSWORD: ${POSTGRES_PASSWORD:?Put POSTGRES_PASSWORD in the file .env}

x-streetrisk: &streetrisk
  build: { context: ., target: cpu }
  environment: *environment
  # Further STREETRISK_ settings go here.
  env_file: [{ path: .env, required: false }]
  volumes: ["data:/data"]
  depends_on:
    postgis: { condition: service_healthy }
    redis: { condition: service_started }
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 15s

x-worker: &worker
  <<: *streetrisk
  healthcheck:
    test: [CMD-SHELL, 'test -n "$$(find /tmp/healthy -mmin -1)"']
    interval: 10s
    start_period: 30s

services:
  # The image's own health check asks /readyz.
  api:
    <<: *streetrisk
    command: [serve, --host, 0.0.0.0, --no-worker]
    ports: ["${PUBLISH_AT:-127.0.0.1:8000}:8000"]

  light-worker:
    <<: *worker
    command: [worker, --queue, light, --health-file, /tmp/healthy]

  model-worker:
    <<: *worker
    command: [worker, --queue, models, --health-file, /tmp/healthy]

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build: { context: ., target: cuda }
    command: [worker, --queue, models, --health-file, /tmp/healthy]
    environment: { <<: *environment, STREETRISK_DEVICE: cuda }
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  postgis:
    image: postgis/postgis:17-3.5
    environment:
      POSTGRES_USER: streetrisk
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Put POSTGRES_PASSWORD in the file .env}
    command: [postgres, -c, max_connections=300]
    volumes: ["postgis:/var/lib/postgresql/data"]
    shm_size: 256m
    healthcheck:
      # Over TCP, since the server that first sets the database up listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, streetrisk]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  redis:
    image: redis:7-alpine
    command: [redis-server, --save, "", --maxmemory, 512mb, --maxmemory-policy, allkeys-lru]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s
    restart: unless-stopped

volumes:
  data:
  postgis:

# BIRCHSTREAM_TOKEN=... docker compose up --build --scale worker=4

x-birchstream: &birchstream
  build: .
  init: true
  restart: unless-stopped

services:
  api:
    <<: *birchstream
    command: [birchstream, serve]
    environment:
      BIRCHSTREAM_TOKEN: ${BIRCHSTREAM_TOKEN:?set BIRCHSTREAM_TOKEN to a long random text}
      BIRCHSTREAM_SCHEDULER: tcp://scheduler:8786
      # Text inputs are parsed into a temporary file, which the workers must see.
      TMPDIR: /data/tmp
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - data:/data
    networks: [default, dask]
    depends_on: [scheduler]
    # Time to drain and checkpoint.
    stop_grace_period: 60s

  # Whoever reaches a dask port can run code on it, so none is published.
  scheduler:
    <<: *birchstream
    command: [dask, scheduler, --host, scheduler, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    networks: [dask]
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('scheduler', 8786), 4).close()"]

  worker:
    <<: *birchstream
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --memory-limit, 2GB, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    volumes:
      - data:/data
    networks: [dask]
    depends_on: [scheduler]
    healthcheck:
      disable: true
    deploy:
      replicas: 2

networks:
  dask:

volumes:
  data:

# Replicas behind nginx, on this machine's port 50051:
# GRAPHKILN_TOKEN=... MODELS=/path/to/models docker compose -f docker/compose.yaml up --build
name: graphkiln

services:
  graphkiln:
    image: graphkiln
    build:
      context: ..
      dockerfile: docker/cpu.Dockerfile
    environment:
      GRAPHKILN_MODELS: /models
      GRAPHKILN_TOKEN: ${GRAPHKILN_TOKEN:?set it to a secret that clients will send}
      # No TLS: only nginx reaches the replicas, and only this machine reaches nginx.
      GRAPHKILN_INSECURE: "1"
      GRAPHKILN_METRICS_LISTEN: 0.0.0.0:9090
    volumes:
      - ${MODELS:?set it to the absolute path of a folder of models}:/models:ro
      - cache:/var/cache/graphkiln
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    # Longer than the 25 s that a server may take to drain.
    stop_grace_period: 35s
    deploy:
      replicas: 2
      resources:
        limits:
          cpus: "2"
          memory: 4G

  nginx:
    image: nginx:stable
    volumes:
      - ./nginx.conf:/etc/nginx/nginx.conf:ro
    ports:
      - 127.0.0.1:50051:50051
    restart: unless-stopped
    depends_on:
      graphkiln:
        condition: service_healthy

volumes:
  cache:

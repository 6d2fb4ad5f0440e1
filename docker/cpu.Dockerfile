# docker build -f docker/cpu.Dockerfile -t graphkiln .
# The base may be any Debian-like image with Python 3.11 or newer and its venv module.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
# For a package index behind a private certificate authority.
ARG PIP_CERT
RUN python3 -m venv /opt/graphkiln
COPY . /source
RUN /opt/graphkiln/bin/pip install --no-cache-dir /source

FROM ${BASE}
RUN useradd --uid 10001 --user-group --create-home graphkiln \
    && install -d -o graphkiln -g graphkiln -m 700 /var/cache/graphkiln
COPY --from=build /opt/graphkiln /opt/graphkiln
# On this address the server starts only with TLS and authentication, or with GRAPHKILN_INSECURE=1.
ENV PATH=/opt/graphkiln/bin:/usr/local/bin:/usr/bin:/bin \
    GRAPHKILN_LISTEN=0.0.0.0:50051 \
    GRAPHKILN_HEALTH_LISTEN=127.0.0.1:50052 \
    GRAPHKILN_CACHE_DIR=/var/cache/graphkiln \
    GRAPHKILN_LOG_FORMAT=json \
    GRAPHKILN_LOG_LEVEL=info
USER 10001:10001
EXPOSE 50051
HEALTHCHECK --interval=10s --timeout=5s --start-period=10m CMD ["python", "-m", "graphkiln_server.probe"]
ENTRYPOINT ["graphkiln", "serve"]

# An image with models in it, compiled ahead. The context is the folder of models:
# docker build -f docker/models.Dockerfile -t my-models path/to/models
ARG BASE=graphkiln
FROM ${BASE}
# Name the target of the oldest CPU that will run the image, such as avx2, and every CPU will find the cache.
ARG TARGET
ENV GRAPHKILN_MODELS=/models GRAPHKILN_TARGET=${TARGET}
COPY --chown=10001:10001 . /models
RUN graphkiln serve --compile-only

# An S3 server. The context holds SeaweedFS's `weed`, which needs only the system's loader.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

COPY weed /usr/local/bin/
USER 1000

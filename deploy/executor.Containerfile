# An executor of the pool, and the source of the tools in a run's own pod. The context holds tools/, from
# bundle-tools. The pool's shells have whatever the base has, which must include bash and cp.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

USER 0
COPY tools /usr/local/lib/deckhand
RUN bash -c 'echo deckhand:x:10001:10001::/home/deckhand:$BASH >> /etc/passwd' \
    && echo deckhand:x:10001: >> /etc/group \
    && mkdir -p /home/deckhand && chown 10001:10001 /home/deckhand \
    && ln -s ../lib/deckhand/deckhand-executor /usr/local/bin/ \
    && deckhand-executor --version

USER 10001:10001
ENV HOME=/home/deckhand
WORKDIR /home/deckhand
ENTRYPOINT ["deckhand-executor"]

# Too little for a task's image: it has no bash on its PATH, as Alpine has none.
ARG SUPPORT
FROM ${SUPPORT} AS support

FROM scratch
COPY --from=support /bin/bash-static /bin/sh
ENV PATH=/bin

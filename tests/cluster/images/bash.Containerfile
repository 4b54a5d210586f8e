# The least that a task's image can be: no C library, no /tmp, no users, no terminfo.
ARG SUPPORT
FROM ${SUPPORT} AS support

FROM scratch
COPY --from=support /bin/bash-static /bin/bash
COPY --from=support /bin/bash-static /bin/sh
ENV PATH=/bin

# Any glibc image with Python 3.11 or newer and its venv module.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
ARG HELM=4.2.0
ENV PIP_CONSTRAINT=/source/constraints.txt PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY constraints.txt deploy/fetch_helm.py ./
RUN python3 -m venv /tools \
    && /tools/bin/pip install --quiet py-rattler \
    && /tools/bin/python fetch_helm.py "${HELM}" /helm
COPY pyproject.toml README.md ./
COPY rules/default.yaml rules/
COPY guardian guardian
RUN python3 -m venv --without-pip /opt/guardian \
    && /tools/bin/pip --python /opt/guardian/bin/python install --quiet '.[apprise]'

FROM ${BASE}
COPY --from=build /helm/bin/helm /usr/local/bin/helm
COPY --from=build /opt/guardian /opt/guardian
# /tmp is the only place that is ever written to. One malloc arena keeps the watch threads from growing the heap.
ENV PATH=/opt/guardian/bin:/usr/local/bin:/usr/bin:/bin HOME=/tmp \
    MALLOC_ARENA_MAX=1 PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1
# The kubelet passes on only the user of USER. A user that is not in /etc/passwd would run with group 0.
RUN echo 'guardian:x:65532:65532::/tmp:/usr/sbin/nologin' >>/etc/passwd && echo 'guardian:x:65532:' >>/etc/group
USER 65532:65532
EXPOSE 9813
ENTRYPOINT ["guardian"]
CMD ["run", "--listen=:9813"]

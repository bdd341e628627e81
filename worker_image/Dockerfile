# The worker. Build it from the repository's root, on a base with glibc. PACKAGES is optional:
#   docker build -f worker_image/Dockerfile --build-arg PACKAGES="numpy pandas" -t towline-worker:0.1.0 .
# Functions that travel pickled need the same Python version here as where they were submitted.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS wheel
ARG PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
RUN pip install hatchling
WORKDIR /source
COPY . .
RUN python -m hatchling build --target wheel

FROM ${BASE_IMAGE} AS libraries
ARG PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
COPY constraints.txt /tmp/
# The official image has no bytecode for the standard library, and a user who is not root cannot write any.
RUN pip install --constraint /tmp/constraints.txt \
        aiohttp cloudpickle cronsim msgspec obstore opentelemetry-exporter-otlp-proto-grpc \
        opentelemetry-exporter-otlp-proto-http opentelemetry-sdk pathspec pydantic pyyaml tenacity tzdata uvloop \
    && python -m compileall -q -x '/(test|tests|lib2to3|site-packages)/' \
        "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && useradd --uid 65532 --key UID_MAX=65532 --no-log-init --create-home towline

# What an init container copies into the pods of other images.
FROM libraries AS runtime
ARG PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
RUN pip download --no-deps --dest /tmp/pip 'pip>=24.2'
COPY --from=wheel /source/dist /tmp/dist
RUN pip install --no-deps /tmp/dist/*.whl && python -m towline_worker.assembly /runtime /tmp/pip/*.whl

FROM libraries
ARG PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
ARG PACKAGES=""
RUN if [ -n "${PACKAGES}" ]; then pip install ${PACKAGES}; fi
COPY --from=wheel /source/dist /tmp/dist
RUN pip install --no-deps /tmp/dist/*.whl && python -c 'import towline_worker.__main__'
COPY --from=runtime /runtime /opt/towline/runtime
# OpenShift assigns a UID in group 0, whose home is the working directory.
RUN chgrp -R 0 /home/towline && chmod -R g=u /home/towline
USER 65532:65532
WORKDIR /home/towline
CMD ["python", "-m", "towline_worker"]

# The operator. Build it from the repository's root:  docker build -t towline-operator:0.1.0 .
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS wheel
ARG PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
RUN pip install hatchling
WORKDIR /source
COPY . .
RUN python -m hatchling build --target wheel

FROM ${BASE_IMAGE}
ARG PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
COPY constraints.txt /tmp/
# The last line of packages is for the web page, and for the command line, which a CronJob can run from this image.
# The official image has no bytecode for the standard library, and a user who is not root cannot write any.
RUN pip install --constraint /tmp/constraints.txt \
        aiohttp cronsim cryptography kopf msgspec obstore opentelemetry-exporter-otlp-proto-grpc \
        opentelemetry-exporter-otlp-proto-http opentelemetry-sdk prometheus-client pydantic python-json-logger tzdata uvloop \
        cloudpickle fast-sugiyama kubernetes pathspec platformdirs pysocks pyyaml requests rich tenacity typer \
    && python -m compileall -q -x '/(test|tests|lib2to3|site-packages)/' \
        "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && useradd --uid 65532 --key UID_MAX=65532 --no-log-init towline
COPY --from=wheel /source/dist /tmp/dist
RUN pip install --no-deps /tmp/dist/*.whl && python -c 'import towline_operator.kube.service, towline.ui.shared'
# A cluster may assign any UID, and the command line needs a home that it can write.
ENV HOME=/tmp
USER 65532:65532
ENTRYPOINT ["python", "-m", "towline_operator.kube"]

# A worker with Open MPI.
ARG WORKER_IMAGE=towline-worker:0.1.0

FROM ${WORKER_IMAGE}
USER 0
RUN apt-get update && apt-get install -y --no-install-recommends openmpi-bin && rm -r /var/lib/apt/lists/* \
    && pip install --no-cache-dir mpi4py
USER 65532:65532

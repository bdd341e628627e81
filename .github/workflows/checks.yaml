name: Checks

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11", cache: pip, cache-dependency-path: constraints.txt}
      - uses: azure/setup-helm@v4
      - run: make lint
      - run: helm lint --strict helm/towline

  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0} # the tests install the last release from the history
      - uses: actions/setup-python@v5
        with:
          # The last is the default. The packaging tests use all three.
          python-version: |
            3.13
            3.12
            3.11
          cache: pip
          cache-dependency-path: constraints.txt
      - uses: mamba-org/setup-micromamba@v2 # for Helm, MinIO and Prometheus
        with: {init-shell: none}
      - run: sudo apt-get update && sudo apt-get install --yes graphviz
      - run: make test

  # tests/e2e/testcluster needs cgroup v1, which these machines lack. Tests that reach into it skip on kind.
  cluster:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      OPERATOR_IMAGE: towline-operator:e2e
      WORKER_IMAGE: towline-worker:e2e
      BUSYBOX_IMAGE: towline-test-busybox:e2e
      FOREIGN_IMAGE: towline-test-foreign:e2e
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11", cache: pip, cache-dependency-path: constraints.txt}
      - uses: azure/setup-helm@v4
      - uses: helm/kind-action@v1
        with: {cluster_name: kind, config: tests/e2e/kind.yaml}
      - name: Build and load the images
        run: |
          packages=$(grep -iE '^(dask|joblib|numpy|pandas|pyarrow|scikit-learn)==' constraints.txt | xargs)
          docker build --tag "$OPERATOR_IMAGE" .
          docker build --tag "$WORKER_IMAGE" --file worker_image/Dockerfile --build-arg PACKAGES="$packages" .
          docker build --tag "$BUSYBOX_IMAGE" --file tests/e2e/images/busybox.Dockerfile .
          docker build --tag "$FOREIGN_IMAGE" --file tests/e2e/images/foreign.Dockerfile .
          kind load docker-image "$OPERATOR_IMAGE" "$WORKER_IMAGE" "$BUSYBOX_IMAGE" "$FOREIGN_IMAGE"
      # The nightly example needs a ReadWriteMany volume, which kind does not have.
      - run: make e2e ARGS="tests/e2e -k 'not cron_job'"

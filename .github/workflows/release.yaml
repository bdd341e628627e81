# A tag such as v1.2.3 pushes the images and drafts a release. A run by hand only builds.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  checks:
    uses: ./.github/workflows/checks.yaml

  files:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    outputs:
      version: ${{ steps.names.outputs.version }}
      registry: ${{ steps.names.outputs.registry }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.13
            3.12
            3.11
      - uses: azure/setup-helm@v4
      - run: make test-install
      - id: names
        name: Check the tag against the version
        run: |
          version=$(.venv/bin/python -m hatchling version)
          if [ "$GITHUB_REF_TYPE" = tag ] && [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::the tag is $GITHUB_REF_NAME, but the version is $version"
            exit 1
          fi
          echo "version=$version" >>"$GITHUB_OUTPUT"
          echo "registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_OUTPUT"
      - name: Build, with a chart that names the released images
        env:
          REGISTRY: ${{ steps.names.outputs.registry }}
        run: |
          sed -i "s|repository: towline-|repository: $REGISTRY/towline-|" helm/towline/values.yaml
          make dist
          cd dist && sha256sum towline* >SHA256SUMS
      - uses: actions/upload-artifact@v4
        with: {name: dist, path: dist, if-no-files-found: error}

  images:
    needs: [checks, files]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        include:
          - {name: towline-operator, file: Dockerfile}
          - {name: towline-worker, file: worker_image/Dockerfile}
    steps:
      - uses: actions/checkout@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - if: github.ref_type == 'tag'
        uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - uses: docker/build-push-action@v6
        with:
          context: .
          file: ${{ matrix.file }}
          platforms: linux/amd64,linux/arm64
          push: ${{ github.ref_type == 'tag' }}
          tags: ${{ needs.files.outputs.registry }}/${{ matrix.name }}:${{ needs.files.outputs.version }}
          labels: |
            org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
            org.opencontainers.image.version=${{ needs.files.outputs.version }}
            org.opencontainers.image.licenses=Apache-2.0

  draft:
    if: github.ref_type == 'tag'
    needs: images
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with: {name: dist, path: dist}
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --draft --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}

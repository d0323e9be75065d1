name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    container:
      image: debian:12
      options: --privileged # Some tests make network namespaces.
    steps:
      - uses: actions/checkout@v4
      # A build for this processor is in a folder named after it, so any may be restored.
      - uses: actions/cache@v4
        with:
          path: ~/.cache/rockling/wheels
          key: wheels-${{ hashFiles('requirements.txt', 'scripts/llama_cpp*') }}
      - run: .ci/run

  package:
    if: github.ref_type == 'tag'
    needs: test
    runs-on: ubuntu-24.04
    # Its compiler asks for no newer a glibc than Ubuntu 22.04 has.
    container: debian:12
    strategy:
      matrix:
        arch: [amd64, arm64]
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        run: grep -Fx "__version__ = \"${GITHUB_REF_NAME#v}\"" appliance/__init__.py
      - name: Install the build tools
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends build-essential ca-certificates cmake \
            crossbuild-essential-arm64 lintian ninja-build python3-venv
      - run: make deb ARCH=${{ matrix.arch }}
      - run: lintian --allow-root dist/*.deb
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist/*.deb

  release:
    needs: package
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum -- *.deb >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes -- *.deb SHA256SUMS
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}

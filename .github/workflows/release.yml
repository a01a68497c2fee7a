# Builds every package on a tag, and keeps them with the run. It publishes nothing.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  ORT_DISABLE_TELEMETRY: "1"

jobs:
  package:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        what: [wheel, kernels]
        platform: [linux-x86_64, linux-aarch64]
        include:
          - { what: kernels, platform: windows-x86_64 }
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: ./dev ${{ matrix.what }} ${{ matrix.platform }}
      - if: matrix.what == 'wheel' && matrix.platform == 'linux-x86_64'
        run: ./dev test release
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.what }}-${{ matrix.platform }}
          path: build-wheel/dist/*
          if-no-files-found: error

  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: source
          path: dist/*
          if-no-files-found: error

name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: ${{ matrix.env }} on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, python: "3.11", env: py }
          - { os: ubuntu-24.04, python: "3.11", env: "lint,oldest,sdist" }
          - { os: ubuntu-24.04, python: "3.12", env: py312-capture }
          - { os: ubuntu-24.04, python: "3.14", env: py314-capture }
          - { os: ubuntu-24.04, python: "3.15", env: py315-newest }
          - { os: ubuntu-24.04-arm, python: "3.13", env: portable }
          - { os: macos-15, python: "3.13", env: portable }
          - { os: windows-2025, python: "3.13", env: portable }
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install tox
      - run: python -m tox
        env:
          TOXENV: ${{ matrix.env }}

  wheels:
    name: wheels on ${{ matrix.os }}
    if: github.ref_type == 'tag' || github.event_name == 'workflow_dispatch'
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python -m pip install build cibuildwheel
      - run: python -m cibuildwheel --output-dir dist
      # Every other platform installs from this, and gets the plain fallback.
      - run: python -m build --sdist --outdir dist
        if: matrix.os == 'ubuntu-24.04'
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.os }}
          path: dist

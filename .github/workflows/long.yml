# Runs the suites that are too long for every commit, on lavapipe. docs/install.md lists them.
name: Long suites

on:
  schedule:
    - cron: "17 2 * * 0"
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  suite:
    name: ${{ matrix.suite }}
    runs-on: ubuntu-24.04
    # The scripts install what they need from Debian.
    container: rust:1-bookworm
    timeout-minutes: 360
    strategy:
      fail-fast: false
      matrix:
        suite: [tests, compilers, soak, zoo, packages, windows, dotnet, ray, libraries, fuzz]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - env:
          SUITE: ${{ matrix.suite }}
        run: |
          git config --global --add safe.directory "$PWD"
          scripts/long "$SUITE"
      - name: Keep the mutants that failed
        if: failure() && matrix.suite == 'fuzz'
        uses: actions/upload-artifact@v4
        with:
          name: mutants
          path: target/fuzz/*.onnx

# Builds and tests every package. A tag such as v0.1.0 also publishes them; docs/install.md has the steps.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check the tag against Cargo.toml
        if: github.ref_type == 'tag'
        run: grep --line-regexp --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml

  linux:
    needs: version
    runs-on: ubuntu-24.04
    # Built here, the files run wherever glibc is 2.28 or later, as ONNX Runtime's own do.
    container: quay.io/pypa/manylinux_2_28_x86_64
    env:
      PYTHON: python3.11
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: dtolnay/rust-toolchain@stable
      - name: Build the sdist, the wheel and the command
        run: |
          git config --global --add safe.directory "$PWD"
          scripts/packages release --no-tests
      - name: Pack the command and the plugin
        run: |
          mkdir dist vonnx plugin
          cp target/packages/dist/*.{whl,tar.gz} dist
          cp target/packages/dist/vonnx LICENSE-* vonnx
          cp target/packages/dist/libvonnx_ort.so include/vonnx.h LICENSE-* plugin
          tar --create --gzip --file dist/vonnx-linux-x86_64.tar.gz --directory vonnx .
          tar --create --gzip --file dist/vonnx-plugin-linux-x86_64.tar.gz --directory plugin .
      - uses: actions/upload-artifact@v4
        with:
          name: linux
          path: dist

  windows:
    needs: version
    runs-on: ubuntu-24.04
    container: rust:1-bookworm
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Cross-build, and test under Wine
        run: scripts/windows release
      - name: Pack the command and the plugin
        run: |
          mkdir dist
          cp target/windows/dist/*.whl dist
          python3 -m zipfile --create dist/vonnx-windows-x86_64.zip target/windows/dist/vonnx.exe LICENSE-*
          python3 -m zipfile --create dist/vonnx-plugin-windows-x86_64.zip \
            target/windows/dist/vonnx_ort.dll include/vonnx.h LICENSE-*
      - uses: actions/upload-artifact@v4
        with:
          name: windows
          path: dist

  try-linux:
    needs: linux
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        include:
          - { python: "3.11", onnxruntime: onnxruntime==1.25 }
          - { python: "3.13", onnxruntime: onnxruntime }
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v5
        with:
          name: linux
          path: dist
      - name: Run MiniLM and a chat on lavapipe
        env:
          ONNXRUNTIME: ${{ matrix.onnxruntime }}
          VONNX_VALIDATE: audit
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends libvulkan1 mesa-vulkan-drivers
          pip install dist/*.whl "$ONNXRUNTIME" --requirement tests/requirements.txt
          tar --extract --file dist/vonnx-linux-x86_64.tar.gz --directory dist
          VONNX_COMMAND=$PWD/dist/vonnx pytest tests/shipping/installed.py tests/test_package.py

  # The runner has no Vulkan driver, so this shows only that Windows itself loads the DLL and the command.
  try-windows:
    needs: windows
    runs-on: windows-2025
    steps:
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: actions/download-artifact@v5
        with:
          name: windows
          path: dist
      - run: |
          pip install dist/*.whl
          vonnx --version
          python -m zipfile --extract dist/vonnx-windows-x86_64.zip dist
          dist/vonnx.exe --version

  pypi:
    if: github.event_name == 'push'
    needs: [try-linux, try-windows]
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
          path: all
      - run: mkdir dist && mv all/onnxruntime_ep_vulkan-* dist
      - uses: pypa/gh-action-pypi-publish@release/v1

  github:
    needs: pypi
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
          path: dist
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          (cd dist && sha256sum -- * > SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes

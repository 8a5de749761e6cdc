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
    strategy:
      matrix:
        include:
          - { arch: x86_64, runner: ubuntu-24.04 }
          - { arch: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    # Built here, the files run wherever glibc is 2.28 or later, as ONNX Runtime's own do.
    container: quay.io/pypa/manylinux_2_28_${{ matrix.arch }}
    env:
      ARCH: ${{ matrix.arch }}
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
          cp target/packages/dist/*.whl dist
          if [ "$ARCH" = x86_64 ]; then cp target/packages/dist/*.tar.gz dist; fi
          cp target/packages/dist/vonnx LICENSE-* vonnx
          cp target/packages/dist/libvonnx_ort.so include/vonnx.h LICENSE-* plugin
          tar --create --gzip --file "dist/vonnx-linux-$ARCH.tar.gz" --directory vonnx .
          tar --create --gzip --file "dist/vonnx-plugin-linux-$ARCH.tar.gz" --directory plugin .
      - uses: actions/upload-artifact@v4
        with:
          name: linux-${{ matrix.arch }}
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
          name: windows-x86_64
          path: dist

  # GCC's MinGW has no ARM64 target, so this one is built natively, with MSVC.
  windows-arm:
    needs: linux
    runs-on: windows-11-arm
    env:
      # The files then need no Visual C++ runtime.
      CARGO_TARGET_AARCH64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
    steps:
      # include/vonnx.h is a link, and shaders must keep their line ends.
      - run: git config --global core.symlinks true && git config --global core.autocrlf false
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: dtolnay/rust-toolchain@stable
        with:
          targets: aarch64-pc-windows-msvc
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
          architecture: arm64
      - uses: actions/download-artifact@v5
        with:
          name: linux-aarch64
          path: target/linux
      - name: Take the notices, which cover every platform's crates
        run: tar --extract --file target/linux/vonnx-linux-aarch64.tar.gz ./LICENSE-THIRD-PARTY.txt
      - name: Build the wheel, the command and the plugin
        run: |
          pip install --requirement tests/shipping/requirements.txt
          flags=(--locked --release --target aarch64-pc-windows-msvc)
          maturin build "${flags[@]}" --out dist
          cargo build "${flags[@]}" --package vonnx-cli --package vonnx-ort
          built=target/aarch64-pc-windows-msvc/release
          python -m zipfile --create dist/vonnx-windows-aarch64.zip "$built/vonnx.exe" LICENSE-*
          python -m zipfile --create dist/vonnx-plugin-windows-aarch64.zip \
            "$built/vonnx_ort.dll" include/vonnx.h LICENSE-*
      - uses: actions/upload-artifact@v4
        with:
          name: windows-aarch64
          path: dist

  nuget:
    needs: [linux, windows, windows-arm]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
          path: dist
      - name: Pack the four plugins
        run: |
          for arch in x86_64 aarch64; do
            mkdir "$arch"
            tar --extract --file "dist/vonnx-plugin-linux-$arch.tar.gz" --directory "$arch"
            python3 -m zipfile --extract "dist/vonnx-plugin-windows-$arch.zip" "$arch"
          done
          # These are Windows's notices, which have MinGW's as well as all the others.
          cp x86_64/LICENSE-THIRD-PARTY.txt .
          scripts/nuget linux-x64=x86_64/libvonnx_ort.so linux-arm64=aarch64/libvonnx_ort.so \
            win-x64=x86_64/vonnx_ort.dll win-arm64=aarch64/vonnx_ort.dll
      - name: Run MiniLM from a new project, on lavapipe
        env:
          VONNX_DIST: ${{ github.workspace }}/target/dotnet/dist
          VONNX_PLATFORM: linux-x64
          VONNX_VALIDATE: audit
        run: |
          # shellcheck source=/dev/null
          . scripts/setup.sh
          set_up tests/requirements.txt
          get_dotnet
          python -m pytest --noconftest tests/shipping/nuget.py
      - uses: actions/upload-artifact@v4
        with:
          name: nuget
          path: target/dotnet/dist

  try-linux:
    needs: linux
    runs-on: ${{ matrix.runner }}
    strategy:
      matrix:
        include:
          - { arch: x86_64, runner: ubuntu-24.04, python: "3.11", onnxruntime: onnxruntime==1.25 }
          - { arch: x86_64, runner: ubuntu-24.04, python: "3.14", onnxruntime: onnxruntime }
          - { arch: aarch64, runner: ubuntu-24.04-arm, python: "3.13", onnxruntime: onnxruntime }
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v5
        with:
          name: linux-${{ matrix.arch }}
          path: dist
      - name: Run MiniLM and a chat on lavapipe
        env:
          ONNXRUNTIME: ${{ matrix.onnxruntime }}
          VONNX_VALIDATE: audit
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends libvulkan1 mesa-vulkan-drivers
          pip install dist/*.whl "$ONNXRUNTIME" --requirement tests/requirements.txt
          tar --extract --file dist/vonnx-linux-*.tar.gz --directory dist
          VONNX_COMMAND=$PWD/dist/vonnx pytest tests/shipping/installed.py tests/test_package.py

  # The runner has no Vulkan driver, so this shows only that Windows itself loads the DLL and the command.
  try-windows:
    needs: [windows, windows-arm]
    runs-on: ${{ matrix.runner }}
    strategy:
      matrix:
        include:
          - { arch: x86_64, runner: windows-2025 }
          - { arch: aarch64, runner: windows-11-arm }
    steps:
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: actions/download-artifact@v5
        with:
          name: windows-${{ matrix.arch }}
          path: dist
      - run: |
          pip install dist/*.whl
          vonnx --version
          python -m zipfile --extract dist/vonnx-windows-*.zip dist
          dist/vonnx.exe --version

  pypi:
    if: github.event_name == 'push'
    needs: [try-linux, try-windows, nuget]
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

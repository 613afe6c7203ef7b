# For a version's tag, builds the sdist and the wheels, and attaches them to a draft release. Run by hand, it only builds.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"
  # Small ops gain 5 to 10%. It makes a build half as long again, so builds from source go without.
  CARGO_PROFILE_RELEASE_LTO: fat

defaults:
  run:
    shell: bash

jobs:
  check:
    name: Every way to install; the sdist and the x86-64 Linux wheel
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the script installs from a clone of this one
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: The tag names the version
        if: github.ref_type == 'tag'
        run: test "$GITHUB_REF_NAME" = "v$(cargo pkgid --package wootz | cut -d '#' -f 2)"
      - run: RUSTDOCFLAGS='-D warnings' cargo doc --locked --workspace --no-deps
      - run: scripts/check-release
      - uses: actions/upload-artifact@v4
        with:
          name: linux-x86_64
          path: dist

  wheels:
    name: The wheel for ${{ matrix.platform }}
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux-aarch64, runner: ubuntu-24.04-arm, options: --zig --compatibility manylinux_2_28 }
          - { platform: macos-arm64, runner: macos-15 }
          - { platform: windows-x86_64, runner: windows-2025 }
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: python -m pip install --upgrade 'pip>=25.1' && python -m pip install --group release
      - run: maturin build --release --locked --out dist ${{ matrix.options }}
      - name: Train a model with it
        run: |
          python -m pip install dist/*.whl scikit-learn tqdm
          python examples/digits.py --device cpu --epochs 1
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: dist

  draft:
    name: The draft release
    if: github.ref_type == 'tag'
    needs: [check, wheels]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}

name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.95.0 --component clippy,rustfmt,rust-src && rustup default 1.95.0
      - name: Let the Linux tests sample their own processes
        run: sudo sysctl kernel.perf_event_paranoid=1
      - run: bash .ci/run

  guest:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        arch: [amd64, arm64]
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95.0 --component rust-src && rustup default 1.95.0
      - run: bash .ci/install
      - name: Keep the official release sets, which xtask downloads
        uses: actions/cache@v4
        with:
          path: ~/.cache/sample/sets
          key: sets-${{ matrix.arch }}-${{ hashFiles('xtask/src/sets.rs') }}
      - run: cargo xtask vm-test --arch "$ARCH"
        env:
          SAMPLE_NO_SKIP: 1
      - run: cargo xtask dist --arch "$ARCH" --freebsd 15 --check
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: consoles-${{ matrix.arch }}
          path: target/xtask/consoles

name: Release

on:
  push:
    tags: ["v*"]
  # A manual run on a branch builds and tests, but makes no release.
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-22.04, name: x86_64-linux }
          - { os: ubuntu-22.04-arm, name: aarch64-linux }
          - { os: macos-15-intel, name: x86_64-macos }
          - { os: macos-15, name: aarch64-macos }
          - { os: windows-latest, name: x86_64-windows }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    defaults:
      run:
        shell: bash
    env:
      AWS_LC_SYS_PREBUILT_NASM: "1"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      # The script fetches glibc 2.28 and llvm-profdata with micromamba.
      - if: runner.os == 'Linux'
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: rustup toolchain install 1.95 --profile minimal --no-self-update && rustup default 1.95
      - run: cargo test --locked
      - run: python deploy/packages/build --out target/packages
      - name: Check that the tag names the packages' version
        if: github.ref_type == 'tag'
        run: ls "target/packages/$(tr -d '\r\n' <src/package-name.txt)-${GITHUB_REF_NAME#v}.tgz"
      - name: Try the npm packages and the wheel
        run: |
          try() {
            [ "$("$@" call demo echo message=hi --text)" = hi ]
            "$@" connect cursor
            "$@" doctor
            "$@" disconnect cursor
            "$@" shutdown
          }
          name=$(tr -d '\r\n' <src/package-name.txt)
          packages=$PWD/target/packages
          mkdir "$RUNNER_TEMP/try" && cd "$RUNNER_TEMP/try"
          npm install --offline --no-audit "$packages"/*.tgz
          try node_modules/.bin/mcp-on-demand
          python -m pip install --no-index "$packages"/*.whl
          try mcp-on-demand
          try "$name"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: target/packages

  # This attaches the files to a release on GitHub. It uploads nothing to npm or PyPI.
  release:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: built
      # Every platform has built the npm package that holds no binary, and the one from Linux is kept.
      - name: Gather the packages
        run: |
          mkdir packages
          for folder in built/* built/x86_64-linux; do
            (cd "$folder" && sha256sum --check --quiet SHA256SUMS)
            cp "$folder"/* packages
          done
          cd packages
          sha256sum -- *.tgz *.whl *.tar.gz *.zip >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" packages/* --verify-tag --generate-notes
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}

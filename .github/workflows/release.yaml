name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check that the tag is the crate's version
        run: grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Install Rust
        run: rustup default 1.95
      # Its containerd conflicts with Ubuntu's packages.
      - name: Remove Docker
        run: sudo apt-get remove --yes containerd.io
      - name: Allow the user namespace that the SSH test needs
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  build:
    needs: test
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    # The Dockerfile's builder. Its libraries go into the image, and its glibc is the oldest that the binary needs.
    container: docker.io/library/rust:1.95-bookworm
    timeout-minutes: 45
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build the binary
        run: |
          cargo build --locked --release
          tar --create --gzip --file "davit-$GITHUB_REF_NAME-linux-$ARCH.tar.gz" LICENSE --directory target/release davit
      - name: Push the image
        env:
          TOKEN: ${{ github.token }}
        run: |
          "$(hack/tools.sh crane)/crane" auth login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          make --silent image "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME-$ARCH" >"$ARCH.image"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: |
            davit-*.tar.gz
            *.image
          if-no-files-found: error

  # Only the command line is meant for macOS. The tests need Linux, so this renders the example and no more.
  macos:
    needs: test
    strategy:
      matrix:
        include:
          - {arch: amd64, target: x86_64-apple-darwin}
          - {arch: arm64, target: aarch64-apple-darwin}
    runs-on: macos-15
    timeout-minutes: 45
    permissions:
      contents: read
    env:
      ARCH: ${{ matrix.arch }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build the binary
        run: |
          rustup default 1.95
          rustup target add "$TARGET"
          cargo build --locked --release --target "$TARGET"
          tar -czf "davit-$GITHUB_REF_NAME-darwin-$ARCH.tar.gz" LICENSE -C "target/$TARGET/release" davit
      - name: Render the example
        if: matrix.arch == 'arm64'
        run: '"target/$TARGET/release/davit" render examples/shop/v1'
      - uses: actions/upload-artifact@v4
        with:
          name: darwin-${{ matrix.arch }}
          path: davit-*.tar.gz
          if-no-files-found: error

  publish:
    needs: [build, macos]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Join the images, and pin the manifest to them
        run: |
          crane=$(hack/tools.sh crane)/crane
          image=ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME
          "$crane" auth login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          "$crane" index append --docker-empty-base --tag "$image" \
            --manifest "$(<dist/amd64.image)" --manifest "$(<dist/arm64.image)"
          digest=$("$crane" digest "$image")
          hack/manifest.sh "$image@$digest" >dist/install.yaml
      - name: Publish
        working-directory: dist
        run: |
          sha256sum davit-*.tar.gz install.yaml >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes davit-*.tar.gz install.yaml SHA256SUMS

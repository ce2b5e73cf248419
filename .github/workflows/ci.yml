name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  schedule:
    - cron: "17 5 * * 1"

permissions:
  contents: read

defaults:
  run:
    shell: bash

# The jail and the image's build make namespaces, which a container can only when it is privileged.
jobs:
  test:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-node@820762786026740c76f36085b0efc47a31fe5020 # v7.0.0
        with:
          node-version: 22
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          init-shell: none
      - name: Prepare the host
        run: |
          git config --global --add safe.directory "$PWD"
          rustup component add clippy rustfmt
          # Ubuntu's kernel withholds user namespaces from the tests that drop root.
          echo 0 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
      - run: .ci/run

  advisories:
    if: github.event_name == 'schedule' || github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          init-shell: none
      - run: scripts/install-test-tools cargo-deny
      - run: ~/.cache/skep/test-tools/bin/cargo-deny --locked check advisories

  release:
    if: github.ref_type == 'tag'
    needs: [test, advisories]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    permissions:
      artifact-metadata: write
      attestations: write
      contents: write
      id-token: write
    env:
      # GitHub attests a private repository's builds only on Enterprise Cloud. Set the variable there.
      SKEP_ATTESTED: ${{ !github.event.repository.private || vars.SKEP_ATTESTED == 'true' }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          init-shell: none
      - run: make test-hosts
      - name: Check that the tag names this version
        run: test "skep ${GITHUB_REF_NAME#v}" = "$(target/release/skep --version)"
      - uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        if: env.SKEP_ATTESTED == 'true'
        with:
          subject-checksums: target/dist/SHA256SUMS
      - run: apt-get update && apt-get install --yes --no-install-recommends gh
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes target/dist/*

#!/bin/bash
# Builds the two executables for a package. Arguments go to cargo, such as --release.
#
# They are linked statically, so that they run whatever C library a host has, and so that the jailed helpers make the same
# system calls everywhere. Only the last crate takes these flags; all others are shared with an ordinary build.
set -euo pipefail
cd "$(dirname "$0")/.."

# The capng crate asks for a shared library. The linker takes an archive if it comes upon that first.
archives=$(realpath -m "${CARGO_TARGET_DIR:-target}/static-libraries")
mkdir -p "$archives"
ln -sf "$(gcc -print-file-name=libcap-ng.a)" "$archives/"

for program in skep skep-vmm; do
    cargo rustc --locked --package skep --bin "$program" "$@" -- \
        -C target-feature=+crt-static -L "native=$archives"
done

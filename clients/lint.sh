#!/bin/bash
# Checks the clients' source together with the code that `build.sh` has generated in the folder $1.
set -euo pipefail

tools=${SKEP_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/skep}/test-tools
cd "${1:?usage: $0 FOLDER}/source"

MYPYPATH=python/src "$tools/client-venv/bin/mypy" --strict --cache-dir /dev/null --follow-imports silent \
    python/src/skep_client/*.py python/tests/*.py
cd typescript
node_modules/.bin/eslint --max-warnings 0 .

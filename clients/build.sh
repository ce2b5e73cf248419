#!/bin/bash
# Generates both clients from the API's description, and packs them: a wheel and an npm tarball.
# $1 is a built skep. The packages go to the folder $2, and what they were made from to `source` in it.
set -euo pipefail

skep=$(realpath "${1:?usage: $0 SKEP FOLDER}")
mkdir -p "${2:?usage: $0 SKEP FOLDER}"
out=$(realpath "$2")
clients=$(cd "$(dirname "$0")" && pwd)
tools=${SKEP_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/skep}/test-tools
"$clients/../scripts/install-test-tools" clients
PATH=$tools/client-venv/bin:$tools/client-npm/node_modules/.bin:$PATH

cd "$out"
rm -rf source skep_client-*.whl skep-client-*.tgz
mkdir source
cp -r "$clients/python" "$clients/typescript" source
cp "$clients"/../LICENSE-* source/python
cp "$clients"/../LICENSE-* source/typescript
"$skep" openapi > source/openapi.json

cd "$out/source/python"
openapi-python-client generate --path ../openapi.json --config generator.yaml --meta none --fail-on-warning \
    --output-path src/skep_client/generated
hatchling build --target wheel --directory "$out"

cd "$out/source/typescript"
ln -s "$tools/client-npm/node_modules" node_modules
# Without the flag, a request would have to give each field that has a default.
openapi-typescript ../openapi.json --default-non-nullable false --output src/generated.ts
tsc
npm pack --silent --pack-destination "$out"

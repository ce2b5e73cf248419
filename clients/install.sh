#!/bin/bash
# Installs the packages that `build.sh` has left in the folder $1, as a user would, with the story that tests each.
# They go to `installed` in that folder. Their dependencies are fetched only the first time.
set -euo pipefail

clients=$(cd "$(dirname "$0")" && pwd)
cd "${1:?usage: $0 FOLDER}"
out=$PWD

[ -x installed/python/bin/pip ] || python3 -m venv installed/python
installed/python/bin/pip install --quiet --no-deps --force-reinstall skep_client-*.whl
installed/python/bin/pip install --quiet --constraint "$clients/python/requirements.txt" skep_client-*.whl
cp source/python/tests/story.py installed/python

# The story is compiled against the package's own declarations.
(cd source/typescript && node_modules/.bin/tsc --project tests)
mkdir -p installed/typescript
cd installed/typescript
rm -rf node_modules/skep-client
echo '{"private": true, "type": "module"}' > package.json
npm install --silent --no-package-lock --prefer-offline --ignore-scripts --no-audit --no-fund "$out"/skep-client-*.tgz
cp "$out/source/typescript/tests/built/story.js" .

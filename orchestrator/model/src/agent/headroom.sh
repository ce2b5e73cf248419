# shellcheck shell=sh
# Comes before an agent's script. It starts Headroom, which ends when this process does, and points the agent at it.
if ! python3 -I -S -c 'import sys; sys.exit(sys.version_info[:2] != (3, 13))' < /dev/null 2> /dev/null; then
    echo "Headroom needs Python 3.13 as python3; add it to the image, use skep's base image, or unset agent.$0.compress" >&2
    exit 127
fi
if ! headroom_port=$(python3 -I -S /harness/headroom/serve.py $$ < /dev/null); then
    echo "Headroom did not start; it needs glibc 2.28 or later and 150 MB of memory. To run without it, unset agent.$0.compress" >&2
    exit 1
fi
[ -z "${ANTHROPIC_API_KEY:-}${CLAUDE_CODE_OAUTH_TOKEN:-}" ] || export ANTHROPIC_BASE_URL="http://127.0.0.1:$headroom_port"
[ -z "${OPENAI_API_KEY:-}" ] || export OPENAI_BASE_URL="http://127.0.0.1:$headroom_port/v1"

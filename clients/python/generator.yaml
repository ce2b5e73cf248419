# Settings of openapi-python-client, which `clients/build.sh` runs.
literal_enums: true
post_hooks: ["ruff check --quiet --no-cache --fix-only --select F401 .", "ruff format --quiet --no-cache ."]

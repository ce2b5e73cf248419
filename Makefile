# From a fresh clone, each target sets up all that it needs.

TARGET := $(or $(CARGO_TARGET_DIR),target)

.PHONY: demo test test-agents
.NOTPARALLEL:

# A scripted agent fixes a sample repository in a colony, and its branch is published.
demo:
	scripts/install-packages demo
	cargo build --locked --release --package skep
	"$(TARGET)/release/skep" setup
	"$(TARGET)/release/skep" demo

# Every test. On a host without KVM, those that need it share one lab.
test:
	scripts/install-packages test
	cargo build --locked --workspace --all-targets
	"$(TARGET)/debug/skep" setup --lab --image test-clients
	export SKEP_CACHE="$${SKEP_CACHE:-$${XDG_CACHE_HOME:-$$HOME/.cache}/skep}" \
	    SKEP_LAB_PROGRAM="$$(realpath "$(TARGET)/debug/skep-lab")"; \
	"$$SKEP_LAB_PROGRAM" around cargo test --locked --workspace --no-fail-fast

# The real Claude Code and Codex, each through to a pushed branch.
test-agents:
	scripts/install-packages test
	cargo build --locked --workspace --all-targets
	"$(TARGET)/debug/skep" setup --lab --agent claude --agent codex
	cargo test --locked --workspace --test kvm_agents -- --test-threads 1

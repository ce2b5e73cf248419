# From a fresh clone, each target sets up all that it needs.

TARGET := $(or $(CARGO_TARGET_DIR),target)

.PHONY: demo dist test test-agents
.NOTPARALLEL:

# A scripted agent fixes a sample repository in a colony, and its branch is published.
demo:
	scripts/install-packages demo
	cargo build --locked --release --package skep
	"$(TARGET)/release/skep" setup
	"$(TARGET)/release/skep" demo

# A .deb, a tarball, their SBOM, the install script and SHA256SUMS, in target/dist.
dist:
	scripts/install-packages dist
	cargo build --locked --release --package skep
	rm -rf "$(TARGET)/dist"
	packaging/dist.sh "$(TARGET)/release/skep" "$(TARGET)/dist"
	packaging/check.sh "$(TARGET)/dist"

# Every test. On a host without KVM, those that need it run in the lab.
test:
	scripts/install-packages test
	scripts/install-test-tools
	cargo build --locked --workspace --all-targets
	"$(TARGET)/debug/skep" setup --lab --image test-clients
	scripts/run-tests "$(TARGET)/debug/skep-lab"

# The real Claude Code and Codex, each through to a pushed branch.
test-agents:
	scripts/install-packages test
	cargo build --locked --workspace --all-targets
	"$(TARGET)/debug/skep" setup --lab --agent claude --agent codex
	cargo test --locked --workspace --test kvm_agents -- --test-threads 1

# From a fresh clone, each target sets up all that it needs.

TARGET := $(or $(CARGO_TARGET_DIR),target)

.PHONY: demo dist test test-agents test-fleet test-gitlab test-hosts test-slow test-upgrade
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
	packaging/build.sh --release
	rm -rf "$(TARGET)/dist"
	packaging/dist.sh "$(TARGET)/release/skep" "$(TARGET)/dist"
	packaging/check.sh "$(TARGET)/dist"

# All tests but the slow ones, and those. On a host without KVM, the tests that need it run in the lab.
test test-slow:
	scripts/install-packages test
	scripts/install-test-tools
	cargo build --locked --workspace --all-targets
	clients/build.sh "$(TARGET)/debug/skep" "$(TARGET)/debug/clients"
	clients/install.sh "$(TARGET)/debug/clients"
	"$(TARGET)/debug/skep" setup --lab --image test-clients $(if $(filter test-slow,$@),--docker)
	scripts/run-tests "$(TARGET)/debug/skep-lab" $(if $(filter test-slow,$@),slow)

# The packages on whole other systems, which are emulated. `PACKAGES=FOLDER` tries those in place of new ones, and
# `CASES=…` picks from the cases in docs/contributing.md.
test-hosts: $(if $(PACKAGES),,dist)
	scripts/install-packages hosts
	packaging/hosts/test.sh "$(or $(PACKAGES),$(TARGET)/dist)" $(CASES)

# The real agents, each through to a pushed branch.
test-agents:
	scripts/install-packages test
	cargo build --locked --workspace --all-targets
	"$(TARGET)/debug/skep" setup --lab --agent claude --agent codex --agent gemini --agent opencode --headroom
	cargo test --locked --workspace --test kvm_agents -- --test-threads 1

# A hub and two members, each a lab. One test takes a task to a merged pull request, and kills a member on the way.
test-fleet:
	scripts/install-packages test
	scripts/install-test-tools
	cargo build --locked --workspace --bins
	"$(TARGET)/debug/skep" setup --lab
	cargo test --locked --workspace --test lab_fleet -- --test-threads 1 --nocapture

# The tests on GitLab's stand-in, held to GitLab's own description of its API. No package has that, so it is fetched
# from gitlab.com unless `DESCRIPTION=FILE` names a copy.
GITLAB_DESCRIPTION := $(abspath $(or $(DESCRIPTION),$(TARGET)/gitlab-openapi.yaml))
test-gitlab: $(GITLAB_DESCRIPTION)
	scripts/install-packages test
	scripts/install-test-tools
	SKEP_GITLAB_OPENAPI="$<" cargo test --locked --workspace --test forge --test publish gitlab

$(GITLAB_DESCRIPTION):
	curl --fail --create-dirs --output "$@" https://gitlab.com/gitlab-org/gitlab/-/raw/v17.8.0-ee/doc/api/openapi/openapi_v2.yaml

# An upgrade while keepers of the last release run. It builds that release, with its own kernel and image.
test-upgrade:
	scripts/install-packages test
	scripts/build-last-release
	cargo build --locked --workspace --all-targets
	"$(TARGET)/debug/skep" setup --lab
	cargo test --locked --workspace --test kvm_upgrade

//! Every key of the config, each declared once. A declaration is the struct's field, the row in the
//! parser's table, and the row in `docs/config.md`:
//!
//! ```text
//! /// its meaning, as the reference shows it
//! field: Type = one("default", parser).flag("--flag").repository_lowers(),
//! ```
//!
//! The key's name is the field's, with `-` for `_`. `declare.rs` explains `one`, `maybe`, `list`
//! and what may follow them. The parsers are in `checks.rs` and `choices.rs`.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use skep_assets::BASE_IMAGE;
use skep_gateway::{Address, Budget, Rate, Wire};
use skep_ledger::Permit;
use skep_model::agent::{Compressor, Stream};
use skep_model::gateway::{NamedModel, TrustLevel};
use skep_model::image::Name as ImageName;
use skep_model::port::Port;
use skep_model::server::Listed;
use skep_model::settings::{Mount, Variable};
use skep_model::units::{Size, TimeSpan};
use skep_model::{Folders, Mode, Place, Result, Sandbox};
use skep_secrets::Source as SecretSource;
use skep_vmm::Layer;

use crate::checks::*;
use crate::choices::*;
use crate::declare::*;
use crate::merge::{Merged, Node, Value};
use crate::schema::Schema;
use crate::source::Sourced;

config! {
    /// how much skep may do without a person: `hardened`, `guarded` or `greenfield`; `SKEP_MODE`
    /// wins
    mode: Mode = one("hardened", valid).repository_lowers(),
    /// The commands that hardened mode allows.
    commands: CommandsSection = Section,
    /// What a colony is made of.
    colony: ColonySection = Section,
    /// What contains a colony.
    sandbox: SandboxSection = Section,
    /// Which root images may be used.
    images: ImagesSection = Section,
    /// The logins for image registries, by host.
    registry: BTreeMap<String, RegistrySection> = Named(Section),
    /// What a repository's `devcontainer.json` may do.
    devcontainer: DevcontainerSection = Section,
    /// What is installed before a colony starts its work.
    setup: SetupSection = Section,
    /// How much a colony may use.
    limits: LimitsSection = Section,
    /// What a colony may reach.
    network: NetworkSection = Section,
    /// Which model providers a colony is given.
    gateway: GatewaySection = Section,
    /// The model providers, by name.
    provider: BTreeMap<String, ProviderSection> = Named(Section),
    /// What may be spent on models.
    budget: BudgetSection = Section,
    /// Which providers may see which paths.
    sensitivity: SensitivitySection = Section,
    /// What a colony may see and change in the repository.
    files: FilesSection = Section,
    /// The forges, by host.
    forge: BTreeMap<String, ForgeSection> = Named(Section),
    /// The checks before publishing.
    checks: ChecksSection = Section,
    /// The review before publishing.
    review: ReviewSection = Section,
    /// The scan for secrets.
    scan: ScanSection = Section,
    /// How work is published.
    publish: PublishSection = Section,
    /// Colonies that a label on an issue starts.
    issues: IssuesSection = Section,
    /// A person's approvals.
    approval: ApprovalSection = Section,
    /// The merge train.
    train: TrainSection = Section,
    /// What is done about red CI.
    fix: FixSection = Section,
    /// The ledger of effects.
    ledger: LedgerSection = Section,
    /// The agents, by name.
    agent: BTreeMap<String, AgentSection> = Named(Section),
    /// The MCP servers, by name.
    mcp: BTreeMap<String, McpSection> = Named(Section),
    /// The notes that agents keep.
    memory: MemorySection = Section,
    /// The operator's own notes.
    vault: VaultSection = Section,
    /// The search of earlier conversations.
    recall: RecallSection = Section,
    /// The memory service that approved notes are copied to.
    mem0: Mem0Section = Section,
    /// The summaries of conversations.
    summary: SummarySection = Section,
    /// How the model `auto` is chosen.
    routing: RoutingSection = Section,
    /// How many colonies run at once.
    queue: QueueSection = Section,
    /// The hub of a fleet.
    fleet: FleetSection = Section,
    /// How long colonies are kept.
    retention: RetentionSection = Section,
    /// The API's server.
    serve: ServeSection = Section,
    /// Signing in by OpenID Connect.
    oidc: OidcSection = Section,
    /// Who is told about colonies.
    webhook: WebhookSection = Section,
    /// The jail around the host's processes.
    jail: JailSection = Section,
}

sections! {
    /// `[commands]`
    CommandsSection {
        /// starts of commands that hardened mode lets a repository or an API caller name
        allow: Vec<String> = list(any),
        /// whether the usual build and test tools are allowed too
        usual: bool = one("true", valid),
    }

    /// `[colony]`
    ColonySection {
        /// the agent for `--issue`
        agent: String = one("claude", any),
        /// where it runs: `local`, `fleet`, or a member's name
        on: Place = one("local", valid).flag("--on"),
        /// the root image
        image: Sourced<String> = one(BASE_IMAGE, checked::<ImageName>)
            .flag("--image")
            .repository_names_image(),
        /// run a Docker engine in the colony
        docker: bool = one("false", valid).flag("--docker"),
        /// `PORT[:GUEST_PORT]` to forward from the host's loopback
        ports: Vec<Port> = list(valid).flag("--port"),
        /// 1 to 32; `auto` is the host's count, up to 4
        cpus: u8 = one("auto", cpus).flag("--cpus").repository_lowers(),
        /// at least `128M`; the host backs it as it is used
        memory: Size = one("2G", memory).flag("--memory").repository_lowers(),
        /// more for the guest kernel's command line
        kernel_args: Vec<String> = list(any),
        /// the name or id of the user that runs commands, in place of root
        user: Option<String> = maybe(user).flag("--user"),
        /// host variables to pass on; the flag also takes `NAME=VALUE`
        env: Vec<Variable> = list(valid).flag("--env"),
        /// folders to share, as `HOST:GUEST[:rw]`
        mounts: Vec<Mount> = list(valid).flag("--mount").path(),
        /// the only programs that may run; if none is named, all may
        programs: Vec<String> = list(any),
        /// the model that an agent asks for; `auto` picks one from its ladder
        model: Option<String> = maybe(model).flag("--model"),
    }

    /// `[sandbox]`
    SandboxSection {
        /// `vm`; or, [without KVM and with less protection](sandboxes.md), `native`, `oci` or `external`
        backend: Sandbox = one("vm", valid).flag("--sandbox"),
        /// for `oci`: a rootless `podman` or `docker`, with any arguments of its own
        engine: String = one("podman", command_line),
        /// for `oci`: an image that the engine has, as `NAME@sha256:DIGEST` or `sha256:ID`
        image: Option<String> = maybe(image_by_digest),
        /// for `external`: what to put before a program to run it on the platform
        command: Option<String> = maybe(command_line),
        /// for `external`: you acknowledge that only the platform contains the command
        trust_platform: bool = one("false", valid),
        /// for both: where the guest's program and socket are put, in place of the temporary folder
        folder: Option<PathBuf> = maybe(valid).path(),
    }

    /// `[images]`
    ImagesSection {
        /// registries, or paths in them, from which a repository may name its image
        allow: Vec<String> = list(any),
        /// the most that an image may unpack to
        max_size: Size = one("32G", |text| size(text, Size(1 << 20), Size(1 << 40))),
    }

    /// `[registry.HOST]`
    RegistrySection {
        /// the secret that holds `USER:PASSWORD` for that registry
        secret: Option<String> = maybe(secret_name),
    }

    /// `[devcontainer]`
    DevcontainerSection {
        /// whether a repository's `devcontainer.json` is read
        enabled: bool = one("true", valid),
        /// ports, or ranges such as `3000-3999`, that its `forwardPorts` may open
        ports: Vec<RangeInclusive<u16>> = list(port_range),
    }

    /// `[setup]`
    SetupSection {
        /// commands that install what the repository needs, once
        commands: Vec<Sourced<String>> = list(any).repository_adds(),
        /// more files whose change makes set-up run again
        inputs: Vec<String> = list(any).repository_adds(),
        /// the room for set-up's results
        cache: Size = one("32G", valid),
        /// start without set-up
        skip: bool = one("false", valid).flag("--no-setup"),
    }

    /// `[limits]`
    LimitsSection {
        /// the command's wall time
        timeout: TimeSpan = one("2h", valid).flag("--timeout").repository_lowers(),
        /// how long an agent may be silent
        stall: TimeSpan = one("20m", valid).repository_lowers(),
        /// the scratch disk's size, and the growth of the worktree and of each writable mount
        disk: Size = one("32G", |text| size(text, Size(16 << 20), Size(1 << 40)))
            .repository_lowers(),
        /// new files in the worktree, and in each writable mount
        files: u64 = one("2000000", |text| number(text, 1, 1 << 32)).repository_lowers(),
        /// processes and threads
        processes: u32 = one("4096", |text| number(text, 8, 32768)).repository_lowers(),
        /// stdout and stderr together
        output: Size = one("1G", |text| size(text, Size(1), Size(1 << 40))).repository_lowers(),
    }

    /// `[network]`
    NetworkSection {
        /// origins that the colony may reach
        allow: Vec<String> = list(allow_rule).flag("--allow"),
        /// origins that it may not, whatever allows them
        deny: Vec<String> = list(deny_rule).flag("--deny").repository_adds(),
        /// `NAME@HOST`: a placeholder that the proxy swaps for that host
        secrets: Vec<String> = list(secret_binding).flag("--secret"),
        /// `NAME=ADDRESS`, in place of DNS
        resolve: Vec<String> = list(fixed_address).flag("--resolve"),
        /// files with more roots to trust
        upstream_ca: Vec<String> = list(any).flag("--upstream-ca").path(),
    }

    /// `[gateway]`
    GatewaySection {
        /// the model providers that the colony may use
        providers: Vec<String> = list(any).flag("--provider"),
    }

    /// `[provider.NAME]`
    ProviderSection {
        /// `anthropic`, `gemini`, `openai-chat`, `openai-responses`, `openai` for both of those, or `typesafe`
        wire: Vec<&'static [Wire]> = list(wires),
        /// its base URL
        url: Option<Address> = maybe(valid),
        /// the secret that holds its key
        secret: Option<String> = maybe(secret_name),
        /// the models that may be asked for; if none is named, any
        models: Vec<String> = list(model),
        /// the model to send in that one's place
        aliases: BTreeMap<String, String> = table(model),
        /// the provider-side tools that may be used
        tools: Vec<String> = list(any),
        /// the most tokens that one of its models holds, for budgets
        context_window: Option<u32> = maybe(|text| number(text, 1024, 1 << 27)),
        /// how long it may be silent; `10m` if not set
        timeout: Option<TimeSpan> = maybe(valid),
        /// how far you trust it: `none`, `vetted` or `trusted`
        mark: TrustLevel = one("none", valid),
        /// who runs it; its name if not set
        vendor: Option<String> = maybe(any),
        /// What its models cost, by model.
        price: BTreeMap<String, PriceSection> = Named(Section),
    }

    /// `[provider.NAME.price.MODEL]`
    PriceSection {
        /// dollars for a million tokens in
        input: Option<Rate> = maybe(valid),
        /// dollars for a million tokens out
        output: Option<Rate> = maybe(valid),
        /// the same for tokens read from its cache; `input` if not set
        cache_read: Option<Rate> = maybe(valid),
        /// the same for tokens written to its cache; `input` if not set
        cache_write: Option<Rate> = maybe(valid),
    }

    /// `[budget]`
    BudgetSection {
        /// what one colony may spend, as `'$5'` or `2M` tokens
        colony: Budget = one("none", valid).flag("--budget"),
        /// what all colonies may spend from midnight UTC
        day: Budget = one("none", valid),
        /// the same for the colonies of each repository
        repository: Budget = one("none", valid),
        /// the same for those of each person who has no budget of their own
        person: Budget = one("none", valid),
    }

    /// `[sensitivity]`
    SensitivitySection {
        /// the trust level that a provider needs to see open paths
        open: TrustLevel = one("none", valid),
        /// the same for standard paths
        standard: TrustLevel = one("none", valid),
        /// the same for custom paths
        custom: TrustLevel = one("trusted", valid),
        /// the same for vetted paths
        vetted: TrustLevel = one("vetted", valid),
        /// the same for restricted paths; never below `vetted`
        restricted: TrustLevel = one("trusted", restricted_bar),
        /// if any is named, the only vendors that may see restricted paths
        restricted_vendors: Vec<String> = list(any),
    }

    /// `[files]`
    FilesSection {
        /// more patterns of files that the colony never sees
        mask: Vec<String> = list(any).repository_adds(),
        /// patterns that it sees after all
        unmask: Vec<String> = list(any),
        /// more paths that it cannot change
        pin: Vec<String> = list(any).repository_adds(),
        /// default pins to lift
        unpin: Vec<String> = list(any),
        /// more patterns of files whose change is never published
        deny: Vec<String> = list(any).repository_adds(),
        /// default denials to lift
        undeny: Vec<String> = list(any),
        /// run without submodules or LFS files that the repository lacks
        allow_missing: bool = one("false", valid),
    }

    /// `[forge.HOST]`
    ForgeSection {
        /// `github`, `gitlab`, `gitea` or `forgejo`
        kind: Option<ForgeKind> = maybe(forge_kind),
        /// its address; `https://HOST` if not set
        url: Option<String> = maybe(any),
        /// the secret that holds its token, or a GitHub App's key
        secret: Option<String> = maybe(secret_name),
        /// where that secret comes from, as for `--secret`
        from: Option<String> = maybe(checked::<SecretSource>),
        /// the id of a GitHub App
        app_id: Option<String> = maybe(any),
        /// its other names, such as an SSH alias
        hosts: Vec<String> = list(any),
        /// a file with more roots for its API
        ca: Option<PathBuf> = maybe(valid).path(),
    }

    /// `[checks]`
    ChecksSection {
        /// commands that must pass before work is published
        run: Vec<Sourced<String>> = list(any).repository_adds(),
    }

    /// `[review]`
    ReviewSection {
        /// an agent that must pass the work too
        agent: Option<String> = maybe(any),
    }

    /// `[scan]`
    ScanSection {
        /// patterns of files whose secrets are made up
        fixtures: Vec<String> = list(fixture_pattern).repository_adds(),
    }

    /// `[publish]`
    PublishSection {
        /// what hidden code points do: `off`, `warn`, `block`, or `auto` for the mode's way
        screening: Screening = one("auto", screening),
        /// effects that need a person: `commit`, `push`, `pull-request`, `merge`
        approve: Vec<Permit> = list(effect).repository_adds(),
        /// file an agent's findings as issues
        findings: bool = one("true", valid),
        /// who is asked to review each pull request: logins, or teams as `ORG/TEAM`
        reviewers: Vec<String> = list(any),
        /// the labels of each pull request
        labels: Vec<String> = list(any),
        /// who each pull request is assigned to
        assignees: Vec<String> = list(any),
        /// where that fork's pull requests go, both as `host/owner/name`; `skep target` sets it
        targets: BTreeMap<String, String> = table(any),
    }

    /// `[issues]`
    IssuesSection {
        /// the label for which `skep serve` starts a colony on an issue
        label: Option<String> = maybe(any),
        /// the repositories that it watches for that, by path or URL
        repositories: Vec<String> = list(any),
        /// the forge's accounts whose label counts, as `LOGIN` or `LOGIN=PERSON`
        allow: Vec<String> = list(any),
    }

    /// `[approval]`
    ApprovalSection {
        /// who you are on the command line; it stands for `skep approve --as`
        name: Option<String> = maybe(any),
        /// stands for `skep approve --key`
        key: Option<PathBuf> = maybe(valid).path(),
        /// how long a request for approval stays open
        answer_within: TimeSpan = one("1d", valid),
        /// how long an approval holds
        lasts: TimeSpan = one("7d", valid),
        /// whether the person who launched a colony may approve its work
        by_launcher: bool = one("true", valid),
    }

    /// `[train]`
    TrainSection {
        /// let the train merge with no approval, where the mode does
        enabled: bool = one("false", valid),
        /// organisations that are never merged into
        deny: Vec<String> = list(any),
        /// how long a pull request's head must be quiet before its merge; or `0`
        quiet: TimeSpan = one("5m", time_or_zero),
        /// who may have opened a pull request; skep's own account if not set
        authors: Vec<String> = list(any),
        /// who may be named in its commits; you and the two agents if not set
        attribution: Vec<String> = list(any),
    }

    /// `[fix]`
    FixSection {
        /// have the train give red CI to the agent
        auto: bool = one("false", valid),
        /// how often an agent is given red CI
        attempts: usize = one("2", |text| number(text, 0, 20)).repository_lowers(),
        /// the model that sums up a CI log
        model: Option<String> = maybe(model),
    }

    /// `[ledger]`
    LedgerSection {
        /// a git repository to which the ledger's head is appended
        witness: Option<String> = maybe(any),
        /// the ids of other hosts' ledgers that publish to the same repositories
        others: Vec<String> = list(any),
    }

    /// `[agent.NAME]`
    AgentSection {
        /// the rungs for the model `auto`, each as `PROVIDER/MODEL`, the cheapest first
        ladder: Vec<NamedModel> = list(valid),
        /// the script that gives it a task
        command: Option<String> = maybe(any),
        /// the script that gives it a follow-up
        resume: Option<String> = maybe(any),
        /// the script that opens its own screen
        screen: Option<String> = maybe(any),
        /// what it prints: `text`, or the JSON of `claude`, `codex`, `gemini` or `opencode`
        stream: Stream = one("text", valid),
        /// a folder to share as `/harness/agent`
        folder: Option<PathBuf> = maybe(valid).path(),
        /// a folder to share as `/harness/plugins`
        plugins: Option<PathBuf> = maybe(valid).path(),
        /// `headroom`, to [shorten its requests](agents.md#compression) in the colony
        compress: Option<Compressor> = maybe(valid),
        /// the model that it asks for, unless `colony.model` is set
        model: Option<String> = maybe(model),
        /// the providers that it is given
        providers: Vec<String> = list(any),
    }

    /// `[mcp.NAME]`
    McpSection {
        /// the script that starts an MCP server in the colony
        command: Option<String> = maybe(any),
        /// the address of one that runs elsewhere
        url: Option<String> = maybe(any),
    }

    /// `[memory]`
    MemorySection {
        /// whether a note for one repository waits for your review
        review_repo: bool = one("true", valid),
    }

    /// `[vault]`
    VaultSection {
        /// a folder of your Markdown notes
        folder: Option<PathBuf> = maybe(valid).path(),
        /// the folders in it whose notes colonies get; `.` is all of it
        share: Vec<PathBuf> = list(inner_folder),
        /// the folder in it that gets a copy of each note that you approve, or `none`
        inbox: Option<PathBuf> = one("skep", inner_folder_or_none),
    }

    /// `[recall]`
    RecallSection {
        /// whether a colony may search its repository's earlier conversations
        colonies: bool = one("false", valid),
    }

    /// `[mem0]`
    Mem0Section {
        /// the mem0 server that gets a copy of each note that a person approves
        url: Option<String> = maybe(confidential_url),
        /// the secret that holds its API key
        secret: Option<String> = maybe(secret_name),
        /// its trust level, as for a provider
        mark: TrustLevel = one("none", valid),
        /// whether colonies get what others have put there, with no review
        colonies: bool = one("false", valid),
    }

    /// `[summary]`
    SummarySection {
        /// the `PROVIDER/MODEL` that gives a colony a title and a few lines; unset, none is asked
        model: Option<NamedModel> = maybe(valid),
    }

    /// `[routing]`
    RoutingSection {
        /// the `PROVIDER/MODEL` that picks a rung for a task; unset, a colony starts on the lowest
        classifier: Option<NamedModel> = maybe(valid),
        /// after `--publish`, give failed checks to the next rung with no person's word
        retry: bool = one("false", valid),
    }

    /// `[queue]`
    QueueSection {
        /// how many colonies run at once
        colonies: usize = one("64", |text| number(text, 1, 4096)),
        /// the memory that they may be promised; `auto` is the host's
        memory: Size = one("auto", queue_memory),
        /// whether a colony that ends leaves a started one for the next
        spare: bool = one("true", valid),
    }

    /// `[fleet]`
    FleetSection {
        /// how long a member may be silent before its colonies go to another
        grace: TimeSpan = one("1m", grace),
    }

    /// `[retention]`
    RetentionSection {
        /// how long an ended colony with no unpublished work is kept
        time: TimeSpan = one("14d", valid),
    }

    /// `[serve]`
    ServeSection {
        /// where `skep serve` listens
        listen: SocketAddr = one("127.0.0.1:7420", valid),
        /// the names at which a proxy or a tunnel shows it
        hosts: Vec<Listed> = list(valid),
    }

    /// `[oidc]`
    OidcSection {
        /// the URL of the provider that people sign in with
        issuer: Option<String> = maybe(confidential_url),
        /// the id that it has given skep
        client_id: Option<String> = maybe(any),
        /// the secret that holds the client's secret
        secret: Option<String> = maybe(secret_name),
    }

    /// `[webhook]`
    WebhookSection {
        /// is told what happens to each colony
        url: Option<String> = maybe(confidential_url),
    }

    /// `[jail]`
    JailSection {
        /// layers of the jail that this host lacks: `namespaces`, `landlock`, `seccomp`
        without: Vec<Layer> = list(layer),
    }
}

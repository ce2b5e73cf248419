//! Starts a colony's three processes from its spec.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::Instant;

use skep_assets::Assets;
use skep_guest::{BOOT_PORT, EGRESS_PORT};
use skep_vmm::{Share, Vm, VmSpec};

use super::inbox::{Event, Inbox};
use super::pins::Pins;
use super::template::Machine;
use crate::colony::Spec;
use crate::egress::{Role, Supply, Values, Withheld};
use crate::error::{Context, Error, Result};
use crate::folders::create_private;
use crate::gateway::{Desk, Keys};
use crate::image::{Digests, Root};
use crate::link;
use crate::proxy::{Brief, Descriptors, Mount};

/// The quota of `/harness/out` and of the git index: room for reports and screenshots, and for a million index entries.
const SMALL_QUOTA: (u64, u64) = (512 << 20, 10_000);

pub(super) struct Running {
    pub(super) vm: Vm,
    pub(super) proxy: ProxyProcess,
    pub(super) desk: Desk,
    pub(super) pins: Pins,
    /// When the keeper began, and when the vCPUs did.
    pub(super) marks: [Instant; 2],
}

/// It is killed and reaped on drop.
pub(super) struct ProxyProcess {
    pub(super) child: Child,
    pub(super) socket: UnixStream,
}

impl Drop for ProxyProcess {
    fn drop(&mut self) {
        // Both fail only if it has been reaped already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(super) fn start(spec: &Spec, attachment: UnixStream, calls: UnixListener, inbox: &Inbox) -> Result<Running> {
    let began = Instant::now();
    let (supply, values) = Supply::start(&spec.settings.egress, &spec.folders)?;
    let root = Root::of(&spec.settings, &spec.folders)?;
    let keys = Keys::fetch(&spec.settings.gateway, &spec.folders)?;
    let mut environment = environment(spec, &root, &withheld(spec, &values, &keys)?)?;
    let mut settings = spec.settings.clone();
    // An errand has its parent's settings, and the ports are the parent's.
    settings.ports.retain(|_| spec.parent.is_none());
    settings.programs.iter_mut().flatten().for_each(|program| *program = root.on_path(program));
    let ports = settings.ports.iter().map(|port| port.listen()).collect::<Result<Vec<_>>>()?;
    Digests::record(spec, &root)?.map(Event::Warning).into_iter().for_each(inbox.post());
    let (desk, gateway) = Desk::open(spec, keys, &mut environment)?;
    let (shares, mounts): (Vec<_>, Vec<_>) = shares(spec)?.into_iter().unzip();
    let pins = Pins::record(spec, inbox)?;
    let proxy = spawn_proxy()?;
    let mut vm = start_vm(spec, root.file, &shares, inbox)?;
    let marks = [began, Instant::now()];

    let command = spec.command.clone();
    let (terminal, hostile_guest, agent) = (spec.terminal, spec.hostile_guest, spec.agent.clone());
    let user = rustix::process::geteuid().as_raw();
    let brief = Brief { settings, command, environment, mounts, terminal, hostile_guest, agent, user };
    let connector = vm.connector().cannot("hand the VM to the proxy")?;
    let [boot, egress] = [BOOT_PORT, EGRESS_PORT].map(|port| vm.take_listener(port).expect("the spec listens on it"));
    let log = File::options()
        .append(true)
        .create(true)
        .open(spec.colony().output_log())
        .cannot("create the colony's output log")?;
    let (mut secrets, far_secrets) = UnixStream::pair().cannot("create a socket pair")?;
    let descriptors = Descriptors {
        boot: boot.into(),
        egress: egress.into(),
        connector: connector.into(),
        output_log: log.into(),
        attachment: attachment.into(),
        calls: calls.into(),
        supply: far_secrets.into(),
        gateway,
        ports,
    };
    brief.send(&proxy.socket, descriptors).cannot("brief the proxy")?;
    // If the proxy has failed to confine itself, its report says so.
    let _ = values.send(&mut secrets);
    inbox.keep_fresh(supply, secrets);
    Ok(Running { vm, proxy, desk, pins, marks })
}

/// The values that the colony must not get. A `--secret` that holds a publishing credential stops the run.
fn withheld(spec: &Spec, values: &Values, keys: &Keys) -> Result<Withheld> {
    let is_bare = values.named().next().is_none() && spec.settings.environment.is_empty();
    let credentials = spec.settings.forges.credentials(&spec.folders, is_bare)?;
    let publishing =
        Withheld::default().and(Role::Publishing, credentials.iter().map(|(name, value)| (&**name, value)));
    for (name, value) in values.named() {
        publishing.check(format_args!("--secret {name}"), value.expose().as_bytes())?;
    }
    Ok(publishing.and(Role::Bound, values.named()).and(Role::ProviderKey, keys.named()))
}

/// The command's variables. A real secret among them, or in the command line, stops the run.
fn environment(spec: &Spec, root: &Root, withheld: &Withheld) -> Result<Vec<(String, OsString)>> {
    // An agent's command line may repeat its task, which is what the user wrote.
    spec.agent.iter().try_for_each(|agent| withheld.check("the task", agent.prompt.as_bytes()))?;
    spec.command.iter().try_for_each(|word| withheld.check("the command line", word.as_bytes()))?;
    let mut environment = Vec::new();
    for (name, value) in &root.environment {
        withheld.check(format_args!("the image's variable {name}"), value.as_bytes())?;
        environment.push((name.clone(), value.into()));
    }
    environment.push(("SKEP_COLONY".to_owned(), spec.id.clone().into()));
    if let Some(agent) = &spec.agent {
        environment.push(("SKEP_TASK".to_owned(), agent.prompt.clone().into()));
        environment.push(("SKEP_BRIEFING".to_owned(), crate::agent::prompt::BRIEFING.into()));
        for (name, value) in &agent.variables {
            withheld.check(format_args!("the agent's variable {name}"), value.as_bytes())?;
            environment.push((name.clone(), value.into()));
        }
    }
    environment
        .extend(std::env::var_os("TERM").filter(|_| spec.terminal.is_some()).map(|term| ("TERM".to_owned(), term)));
    for variable in &spec.settings.environment {
        let name = &variable.name;
        let value = variable.value.clone().map(OsString::from).or_else(|| std::env::var_os(name));
        let value = value.ok_or_else(|| {
            Error::usage(format_args!("--env {name}: it is not set here; export it, or give {name}=VALUE"))
        })?;
        withheld.check(format_args!("--env {name}"), value.as_bytes())?;
        environment.push((name.clone(), value));
    }
    Ok(environment)
}

fn shares(spec: &Spec) -> Result<Vec<(Share, Mount)>> {
    let (colony, settings) = (spec.colony(), &spec.settings);
    let large_quota = (settings.disk.0, settings.files);
    let share = |name: &str, host, guest: &str, writable| {
        let (bytes, files) = if guest.starts_with("/harness/") { SMALL_QUOTA } else { large_quota };
        let share =
            if writable { Share::read_write(name, host).quota(bytes, files) } else { Share::read_only(name, host) };
        (share, Mount { share: name.to_owned(), path: guest.to_owned(), writable })
    };

    let mut own = vec![share("out", colony.out(), "/harness/out", true)];
    match &spec.checkout {
        Some(checkout) => own.extend(checkout.shares().into_iter().map(|part| {
            let (share, mount) = share(part.name, part.host, part.guest, part.writable);
            (part.pins.iter().fold(share, Share::pin), mount)
        })),
        None => {
            create_private(&colony.plain_workspace())?;
            own.push(share("workspace", colony.plain_workspace(), "/workspace", true));
        }
    }
    own.extend(colony.memory().exists().then(|| share("memory", colony.memory(), "/harness/memory", false)));
    if let Some(agent) = &spec.agent {
        create_private(&colony.home())?;
        own.push(share("home", colony.home(), "/harness/home", true));
        own.extend(agent.folder.clone().map(|folder| share("agent", folder, "/harness/agent", false)));
        own.extend(agent.plugins.clone().map(|folder| share("plugins", folder, "/harness/plugins", false)));
    }
    let mut shares: Vec<_> = own.into_iter().map(|(share, mount)| (share.exclusive(), mount)).collect();

    // The user goes on to work in a mounted folder, so its pinned paths (git hooks, editor tasks) matter there too.
    let rules = &settings.rules;
    for (index, mount) in settings.mounts.iter().enumerate() {
        let (share, mount) = share(&format!("mount-{index}"), mount.host.clone(), &mount.guest, mount.writable);
        let share = rules.unmasks.iter().filter(|name| !name.contains('/')).fold(share, Share::unmask);
        shares.push((rules.pins.iter().fold(rules.mask_names().fold(share, Share::mask), Share::pin), mount));
    }
    // An outer mount must come before one inside it.
    shares.sort_by(|a, b| a.1.path.cmp(&b.1.path));
    Ok(shares)
}

fn start_vm(spec: &Spec, image: PathBuf, shares: &[Share], inbox: &Inbox) -> Result<Vm> {
    let (colony, settings, assets) = (spec.colony(), &spec.settings, Assets::new(&spec.folders.cache));
    if !colony.scratch_disk().exists() {
        assets.create_scratch(&colony.scratch_disk(), settings.disk.0)?;
    }
    let finish = |vm: VmSpec| {
        let console = File::create(colony.console_log()).cannot("create the colony's console log")?;
        let vm = vm.disk(colony.scratch_disk()).listen(EGRESS_PORT).console(console);
        Ok(shares.iter().cloned().fold(vm, VmSpec::share))
    };
    let machine = Machine { kernel: assets.kernel()?, image, settings };
    machine.start(&spec.folders.cache, finish, |warning| inbox.post()(Event::Warning(warning)))
}

fn spawn_proxy() -> Result<ProxyProcess> {
    let (socket, far) = UnixStream::pair().cannot("create a socket pair")?;
    let child = link::this_program("colony-proxy").env_clear().stdin(OwnedFd::from(far)).stdout(Stdio::null()).spawn();
    Ok(ProxyProcess { child: child.cannot("start the proxy")?, socket })
}

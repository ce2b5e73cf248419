//! From a [`NativeSpec`] to a running guest.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};

use super::start::{channel_pair, initramfs_file};
use super::{Unserved, Vm};
use crate::channel::Channel;
use crate::error::Context;
use crate::helper::{Order, Process};
use crate::native::greeting::greet;
use crate::{Connector, Error, Helper, Layer, Listener, NativeSpec, Starter};

/// Init answers in milliseconds. This ends the wait for one that has been stopped.
const GREETING_TIMEOUT: Duration = Duration::from_secs(120);

impl Vm {
    pub(crate) fn start_native(spec: NativeSpec) -> Result<Self, Error> {
        let (init, lifeline) = match spec.starter {
            Starter::Namespaces { program, arguments } => {
                start_in_namespaces(program, arguments, &spec.helper)?
            }
            Starter::Launcher(launcher) => launcher.start(&spec.helper)?,
        };

        let mut descriptors = spec.descriptors;
        descriptors.push(("CONSOLE".to_owned(), spec.console));
        let (connector, far_connector) = channel_pair()?;
        descriptors.push(("CONNECTOR".to_owned(), far_connector.0));
        let mut listeners = BTreeMap::new();
        for port in spec.ports {
            let (listener, far_listener) = channel_pair()?;
            listeners.insert(port, Listener(listener));
            descriptors.push((format!("PORT_{port}"), far_listener.0));
        }
        set_socket_timeout(&lifeline, Timeout::Recv, Some(GREETING_TIMEOUT))
            .cannot("set a socket timeout")?;
        let fuse = greet(&lifeline, descriptors)?;

        let mut share_server = None;
        if fuse.is_some() {
            let mut server = Process::spawn(Helper::ShareServer, Some(&spec.helper), Layer::ALL)?;
            server.follow()?;
            share_server = Some(server);
        }
        // Its other end is closed, so each command fails.
        let (control, _) = channel_pair()?;
        Ok(Self {
            vmm: init,
            share_server,
            unserved: fuse.map(Unserved::Fuse),
            control: Mutex::new(control),
            lifeline: Some(lifeline),
            connector: Connector(connector),
            listeners,
            stopped: AtomicBool::new(false),
            end: Mutex::default(),
        })
    }
}

/// Returns init, and the channel to it.
fn start_in_namespaces(
    program: &[u8],
    arguments: Vec<OsString>,
    helper: &Path,
) -> Result<(Process, Channel), Error> {
    let mut init = Process::spawn(Helper::NativeInit, Some(helper), Layer::ALL)?;
    let (channel, far_channel) = channel_pair()?;
    let program = initramfs_file(program).cannot("hold the guest's init")?;
    init.order(
        &Order::BecomeInit(arguments),
        vec![far_channel.0, program.into()],
    )?;
    init.wait_until_ready()?;
    Ok((init, channel))
}

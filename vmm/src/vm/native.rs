//! From a [`NativeSpec`] to a running guest.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use super::start::{channel_pair, initramfs_file};
use super::{Unserved, Vm};
use crate::error::Context;
use crate::helper::{Order, Process};
use crate::native::stage::Staging;
use crate::{Connector, Error, Helper, Layer, Listener, NativeSpec};

impl Vm {
    pub(crate) fn start_native(spec: NativeSpec) -> Result<Self, Error> {
        let helper = Some(spec.helper.as_path());
        let mut init = Process::spawn(Helper::NativeInit, helper, Layer::ALL)?;
        let mut share_server = Process::spawn(Helper::ShareServer, helper, Layer::ALL)?;

        let (connector, far_connector) = channel_pair()?;
        let mut inherited: BTreeMap<String, OwnedFd> = BTreeMap::new();
        inherited.insert("CONNECTOR".to_owned(), far_connector.0);
        inherited.insert("SAVE_TO".to_owned(), spec.save_to.into());
        if let Some(saved) = spec.saved {
            inherited.insert("SAVED".to_owned(), saved.into());
        }
        let mut listeners = BTreeMap::new();
        for port in spec.ports {
            let (listener, far_listener) = channel_pair()?;
            listeners.insert(port, Listener(listener));
            inherited.insert(format!("PORT_{port}"), far_listener.0);
        }

        let staging = Staging {
            image: spec.image.into(),
            scratch_bytes: spec.scratch_bytes,
            inherited: inherited.keys().cloned().collect(),
        };
        let (control, far_control) = channel_pair()?;
        let program = initramfs_file(spec.program).cannot("hold the guest's init")?;
        let mut fds = vec![far_control.0, program.into(), spec.console];
        fds.extend(inherited.into_values());
        init.order(&Order::Stage(staging), fds)?;
        share_server.follow()?;
        init.wait_until_ready()?;

        let ((), mut fds) = control.receive().cannot("take the shares' device")?;
        let fuse = fds
            .pop()
            .ok_or("the open-file limit is too low")
            .cannot("take the shares' device")?;
        Ok(Self {
            vmm: init,
            share_server: Some(share_server),
            unserved: Some(Unserved::Fuse(fuse)),
            // Its other end is closed, so each command fails.
            control: Mutex::new(control),
            connector: Connector(connector),
            listeners,
            stopped: AtomicBool::new(false),
            end: Mutex::default(),
        })
    }
}

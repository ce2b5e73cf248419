//! The network between one member and the hub, which a test can cut.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

/// While it is cut, it carries nothing and closes nothing, like a cable that was pulled.
#[derive(Clone, Default)]
pub struct Link(Arc<(Mutex<bool>, Condvar)>);

impl Link {
    /// Returns a new port of loopback that leads to `port`.
    pub fn to(&self, port: u16) -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let own_port = listener.local_addr().unwrap().port();
        let link = self.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                // If the hub is down, the member sees its connection close.
                let _ = link.connect(near, port);
            }
        });
        own_port
    }

    fn connect(&self, near: TcpStream, port: u16) -> io::Result<()> {
        let far = TcpStream::connect(("127.0.0.1", port))?;
        self.carry(near.try_clone()?, far.try_clone()?);
        self.carry(far, near);
        Ok(())
    }

    fn carry(&self, mut from: TcpStream, mut to: TcpStream) {
        let link = self.clone();
        thread::spawn(move || {
            let _ = to.set_nodelay(true);
            let mut buffer = vec![0; 64 << 10];
            loop {
                let length = from.read(&mut buffer).unwrap_or(0);
                link.await_mended();
                if length == 0 || to.write_all(&buffer[..length]).is_err() {
                    return to.shutdown(Shutdown::Write);
                }
            }
        });
    }

    fn await_mended(&self) {
        let (is_cut, changed) = &*self.0;
        drop(changed.wait_while(is_cut.lock().unwrap(), |is_cut| *is_cut));
    }

    pub fn cut(&self) {
        self.set_cut(true);
    }

    pub fn mend(&self) {
        self.set_cut(false);
    }

    fn set_cut(&self, value: bool) {
        let (is_cut, changed) = &*self.0;
        *is_cut.lock().unwrap() = value;
        changed.notify_all();
    }
}

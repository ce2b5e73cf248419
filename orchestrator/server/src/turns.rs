//! Lets the requests that are about one token or one colony go one at a time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::OwnedMutexGuard;

use crate::lock;

/// One mutex for each name that has a request under way.
#[derive(Default)]
pub(super) struct Turns(Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>);

impl Turns {
    /// Waits for the requests with this name that came before. The next waits for the guard.
    pub(super) fn take(&self, name: &str) -> OwnedMutexGuard<()> {
        let mut mutexes = lock(&self.0);
        mutexes.retain(|_, mutex| Arc::strong_count(mutex) > 1);
        let mutex = mutexes.entry(name.to_owned()).or_default().clone();
        drop(mutexes);
        mutex.blocking_lock_owned()
    }
}

//! Finds colonies.

use std::path::Path;

use skep_model::{Error, Fix, Result, SideWork, Status, forges};
use skep_store::Record;

use crate::Skep;

impl Skep {
    /// Every colony, the newest first.
    pub fn list(&self) -> Result<Vec<Record>> {
        self.store()?.list()
    }

    /// The one colony whose id starts with `id`.
    pub fn find(&self, id: &str) -> Result<Record> {
        self.store()?.find(id)
    }

    /// The newest colony of the repository that `folder` is in. Child colonies do not count.
    pub fn newest_in(&self, folder: &Path) -> Result<Option<Record>> {
        self.store()?.newest_in(folder)
    }

    /// The work that a colony has only in a stash or on another branch. `None` if it has none, or
    /// has not ended.
    pub fn side_work(&self, record: &Record) -> Option<SideWork> {
        if record.status.is_live() {
            return None;
        }
        let side_work = skep_store::side_work::load(&self.spec_to_read(&record.id).ok()?);
        if side_work.is_empty() {
            return None;
        }
        Some(side_work)
    }

    /// The colonies with a pull request that build on the branch of the colony with exactly this id.
    pub fn stacked_on(&self, id: &str) -> Result<Vec<Record>> {
        let mut records = self.store()?.with_pull_requests_to_follow()?;
        records.retain(|record| {
            self.spec_to_read(&record.id).is_ok_and(|spec| {
                spec.publishing
                    .below()
                    .is_some_and(|below| below.colony == id)
            })
        });
        Ok(records)
    }

    /// Waits until the colony has ended, and returns its record.
    pub fn await_end(&self, id: &str) -> Result<Record> {
        self.store()?.await_change(id, Status::is_live)
    }

    /// Finds a colony by its id, or by the URL or the number of its pull request.
    ///
    /// Digits alone could be either. They are tried as a whole id, then as the number of a pull
    /// request, then as the start of an id.
    pub fn find_by_id_or_pull_request(&self, subject: &str) -> Result<Record> {
        let by_id = self.find(subject);
        if by_id.as_ref().is_ok_and(|record| record.id == subject) {
            return by_id;
        }
        let Some((repository, number)) = forges::split_reference(subject) else {
            return by_id;
        };

        let mut records = self.list()?;
        records.retain(|record| has_pull_request(record, repository, number));
        match records.len() {
            0 => by_id.map_err(|_| {
                Error::usage(format_args!(
                    "no colony here has the pull request {subject}"
                ))
                .with_fix(Fix::ListColonies)
            }),
            1 => Ok(records.remove(0)),
            _ => Err(Error::usage(format_args!(
                "several repositories have a pull request {number}; give its URL"
            ))),
        }
    }
}

/// Whether the colony's pull request has this number, and is in `repository` if one is given.
fn has_pull_request(record: &Record, repository: Option<&str>, number: u64) -> bool {
    let url = record.pull_request();
    let Some((own_repository, own_number)) = url.and_then(forges::split_reference) else {
        return false;
    };
    let repository_matches = match (repository, own_repository) {
        (Some(named), Some(own)) => named.eq_ignore_ascii_case(own),
        _ => true,
    };
    own_number == number && repository_matches
}

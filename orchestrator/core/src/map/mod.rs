//! Architecture maps. A colony that only reads writes one, and the host checks it and proposes it as
//! a note that names the commit. So a map has no store of its own, and no review of its own.

mod colony;
#[cfg(test)]
mod tests;

use schemars::JsonSchema;
use serde::Serialize;
use skep_git::{Git, Source};
use skep_model::map::{self, Map};
use skep_model::{Error, Note, Result, Review};
use skep_store::{Filter, Show};

pub(crate) use self::colony::{collect, for_colony, is_collected};
use crate::{Skep, Work};

/// A map, with what is known of its note.
#[derive(Debug, Serialize, JsonSchema)]
pub struct MapNote {
    /// The number of its note.
    pub note: i64,
    /// Whether later colonies are given it.
    pub review: Review,
    /// Its repository's origin as `host/owner/name`, or else its folder.
    pub origin: String,
    /// The id of the colony that wrote it.
    pub colony: String,
    /// The commit that it shows.
    pub commit: String,
    /// The commit that the repository is at. For a URL, that is as of its last fetch.
    pub head: Option<String>,
    /// Whether those two differ. It is missing if the repository cannot be found.
    pub stale: Option<bool>,
    /// What the colony wrote, checked and redacted.
    pub map: Map,
}

impl MapNote {
    fn of(note: &Note) -> Option<Self> {
        if note.scope != "repo" {
            return None;
        }
        let (commit, map) = Map::from_note(&note.text)?;
        Some(Self {
            note: note.id,
            review: note.review,
            origin: note.subject.clone(),
            colony: note.colony.clone(),
            commit: commit.to_owned(),
            head: None,
            stale: None,
            map,
        })
    }

    fn compared_with(mut self, head: Option<String>) -> Self {
        self.stale = head.as_ref().map(|head| *head != self.commit);
        self.head = head;
        self
    }
}

impl Work {
    /// The agent `name`, asked to write the repository's map.
    pub fn map(name: &str) -> Self {
        Self::Agent {
            name: name.to_owned(),
            task: Some("Describe the architecture".to_owned()),
            prompt: map::prompt(),
        }
    }
}

impl Skep {
    /// The newest map that is not rejected, for each repository whose origin is `wanted`. The newest
    /// comes first.
    pub fn maps(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<MapNote>> {
        let mut maps: Vec<MapNote> = Vec::new();
        for note in self.store()?.notes(None)?.iter().rev() {
            let is_replaced = maps.iter().any(|newer| newer.origin == note.subject);
            if note.review != Review::Rejected && !is_replaced && wanted(&note.subject) {
                maps.extend(self.map_in(note));
            }
        }
        Ok(maps)
    }

    /// The newest map of `source` that is not rejected, compared with the base of `source`.
    pub fn map_of(&self, source: &Source) -> Result<Option<MapNote>> {
        let origin = source.origin().unwrap_or(source.name().to_owned());
        let map = self.maps(|other| other == origin)?.pop();
        Ok(map.map(|map| map.compared_with(source.base_commit().map(str::to_owned))))
    }

    /// The map in `note`, if it holds one.
    pub fn map_in(&self, note: &Note) -> Option<MapNote> {
        let map = MapNote::of(note)?;
        Some(map.compared_with(self.head_of(&note.subject)))
    }

    /// The map that the colony `id` left when it last ended. The error says why there is none.
    pub fn map_by(&self, id: &str) -> Result<MapNote> {
        let store = self.store()?;
        let spec = self.spec_to_read(&store.find(id)?.id)?;
        let note = colony::stored_note(&spec, &store)?;
        note.and_then(|note| self.map_in(&note))
            .ok_or_else(|| Error::failed(format_args!("the map of colony {id} was not taken")))
    }

    /// Fails with the rule that is broken, unless the colony `id` has written a well-formed map.
    pub fn check_map_by(&self, id: &str) -> Result<()> {
        colony::note_of(&self.spec_to_read(id)?).map(drop)
    }

    /// The commit that the repository is at, in the place where its newest colony found it.
    fn head_of(&self, origin: &str) -> Option<String> {
        let filter = Filter {
            show: Show::All,
            search: "",
            before: None,
            sees: &|[other, _]| other == Some(origin),
        };
        let newest = self.store().ok()?.select(&filter, 1).ok()?.pop();
        let place = match newest {
            Some((_, record)) if !record.imported => record.repository?,
            _ if origin.starts_with('/') => origin.to_owned(),
            _ => return None,
        };
        Source::last_known_head(&Git::from_env(), &place, &self.folders.cache).ok()?
    }
}

//! Fetches what a colony boots, and its files. Of both, a member fetches only what it lacks.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter};
use std::os::unix::net::UnixStream;

use skep_model::{Context, Folders, Message, Result};
use skep_node::{LocalSpec, link};
use skep_store::create_private;

use super::session::Session;
use super::workspace::locked;
use crate::assets::{Asset, as_roots};
use crate::protocol::{News, Purpose, Wanted};
use crate::roots;
use crate::tree::{self, Drafts, PieceCache, Sender, Source, Step, TreePath, Usage};

/// How many pieces are asked for at once.
const BATCH: usize = 1024;

/// The digests of each file's pieces, by its root and its path.
type Listing = BTreeMap<(String, TreePath), BTreeMap<u64, String>>;

/// Puts each of `assets` into the cache of `own`, unless a copy with its digest is there.
pub(super) fn assets(session: &Session, assets: &[(Asset, String)], own: &Folders) -> Result<()> {
    let fetching = own.cache.join("fetching");
    for (index, (asset, digest)) in assets.iter().enumerate() {
        if asset.is_here(digest, own) {
            continue;
        }
        create_private(&fetching)?;
        // Another keeper may be fetching the same.
        let _turn = locked(&fetching)?;
        if asset.is_here(digest, own) {
            continue;
        }
        let text = format_args!("its member is fetching {}, once", asset.title());
        session.add_news(News::Say(Message::plain(text)));

        let draft = fetching.join("asset");
        session.request(Purpose::Asset(index), |hub| {
            let _ = fs::remove_dir_all(&draft);
            let drafts = Drafts::create(&fetching.join("drafts"))?;
            let no_cache = |_: &str| Err(io::ErrorKind::InvalidData.into());
            tree::apply(
                BufReader::new(hub),
                &as_roots(draft.clone()),
                &drafts,
                &no_cache,
            )
        })?;

        // A guest that runs on the old copy keeps it open.
        let folder = asset.folder_in_cache(own)?;
        let _ = fs::remove_dir_all(&folder);
        create_private(folder.parent().unwrap_or(&folder))?;
        fs::rename(&draft, &folder).cannot(format_args!("write {}", folder.display()))?;
        asset.verify(own)?;
    }
    Ok(())
}

/// Fills the colony's folder. Returns the sender for what changes there from now on.
pub(super) fn files(session: &Session, spec: &LocalSpec) -> Result<Sender> {
    let workspace = &session.workspace;
    let cache = PieceCache::new(&spec.folders.cache);
    let list = workspace.own("list");
    let mut listing = session.request(Purpose::Files, |hub| {
        let listing = receive_list(hub, File::create(&list)?)?;
        fetch_pieces(hub, &listing, &cache)?;
        Ok(listing)
    })?;

    let colony = spec.colony();
    let mut write = || {
        let drafts = Drafts::create(&workspace.own("drafts"))?;
        let steps = BufReader::new(File::open(&list)?);
        tree::apply(steps, &roots::given(spec, &colony), &drafts, &|digest| {
            cache.get(digest)
        })?;
        fs::remove_file(&list)?;

        let digests = |root: &str, path: &TreePath| {
            listing
                .remove(&(root.to_owned(), path.clone()))
                .unwrap_or_default()
        };
        Sender::from_present(
            roots::returned(spec, &colony),
            workspace.own("clock"),
            digests,
        )
    };
    let sender = write().cannot("write the colony's files")?;
    // If this fails, the next keeper tries again.
    std::thread::spawn(move || cache.sweep());
    Ok(sender)
}

fn receive_list(hub: &UnixStream, to: File) -> io::Result<Listing> {
    let mut listing = Listing::new();
    let mut root = String::new();
    let mut file = None;
    // The hub sends nothing after the list until it is asked, so the buffer swallows nothing.
    tree::spool(
        BufReader::new(hub),
        BufWriter::new(to),
        Usage::ANY,
        |step| match step {
            Step::Root(name) => root = name.clone(),
            Step::File(path, ..) => file = Some((root.clone(), path.clone())),
            Step::Piece(index, Source::Digest(digest)) => {
                if let Some(file) = file.clone() {
                    listing
                        .entry(file)
                        .or_default()
                        .insert(*index, digest.clone());
                }
            }
            _ => {}
        },
    )?;
    Ok(listing)
}

fn fetch_pieces(hub: &UnixStream, listing: &Listing, cache: &PieceCache) -> io::Result<()> {
    let mut places = HashMap::new();
    for ((root, path), digests) in listing {
        for (&index, digest) in digests {
            places.entry(digest).or_insert_with(|| Wanted {
                root: root.clone(),
                path: path.clone(),
                index,
            });
        }
    }
    let missing: Vec<_> = places
        .into_iter()
        .filter(|(digest, _)| !cache.has(digest))
        .collect();
    tracing::debug!(pieces = missing.len(), "fetching");

    let mut bytes = Vec::new();
    for batch in missing.chunks(BATCH) {
        link::send(hub, &Vec::from_iter(batch.iter().map(|(_, wanted)| wanted)))?;
        for (digest, _) in batch {
            link::receive_frame(hub, &mut bytes)?;
            cache.add(digest, &bytes)?;
        }
    }
    Ok(())
}

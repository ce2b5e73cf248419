//! The image's names, in memory. Paths and symbolic links are resolved here, where nothing lies above the root.

use std::collections::BTreeMap;

/// Files and folders in all layers. The largest development images have half a million; each takes about 200 bytes.
const MAX_NODES: usize = 4_000_000;
/// The bytes of all names and link targets, which are held in memory too.
const MAX_TEXT: usize = 256 << 20;
/// Path parts that are followed in all. Links that lead to links could else take days.
const MAX_STEPS: usize = 200_000_000;
/// Far deeper than any real tree, and shallow enough to recurse into.
const MAX_DEPTH: usize = 256;
/// Linux's own limits.
const MAX_LINKS: usize = 40;
const MAX_NAME: usize = 255;
pub(crate) const MAX_PATH: usize = 4095;

pub(crate) const ROOT: usize = 0;

/// What is wrong with an entry.
pub(crate) type Refusal = &'static str;

#[derive(Clone, Copy)]
pub(crate) struct Attributes {
    pub permissions: u16,
    pub owner: u32,
    pub group: u32,
    pub modified: u64,
}

/// Those of a folder that a layer uses and does not list.
const IMPLIED: Attributes = Attributes { permissions: 0o755, owner: 0, group: 0, modified: 0 };

pub(crate) enum Kind {
    Folder(Folder),
    File { block: u32, size: u64 },
    Link(Box<[u8]>),
    Pipe,
}

#[derive(Default)]
pub(crate) struct Folder {
    names: BTreeMap<Box<[u8]>, Child>,
    /// The last layer that hid all that earlier ones had put here.
    emptied: u32,
}

struct Child {
    node: usize,
    /// The last layer that wrote to it or below it.
    layer: u32,
}

impl Folder {
    /// Each name with its node, sorted.
    pub fn children(&self) -> impl Iterator<Item = (&[u8], usize)> {
        self.names.iter().map(|(name, child)| (&**name, child.node))
    }
}

pub(crate) struct Node {
    pub attributes: Attributes,
    pub kind: Kind,
}

pub(crate) struct Tree {
    pub nodes: Vec<Node>,
    layer: u32,
    /// How much of [`MAX_TEXT`] and [`MAX_STEPS`] is used.
    text: usize,
    steps: usize,
}

impl Tree {
    pub fn new() -> Self {
        let root = Node { attributes: IMPLIED, kind: Kind::Folder(Folder::default()) };
        Self { nodes: vec![root], layer: 0, text: 0, steps: 0 }
    }

    pub fn begin_layer(&mut self) {
        self.layer += 1;
    }

    /// Puts `node` at `path`. A folder in place of a folder keeps what is in it.
    pub fn add(&mut self, path: &[&[u8]], node: Node) -> Result<(), Refusal> {
        let is_folder = matches!(node.kind, Kind::Folder(_));
        let Some((name, above)) = path.split_last() else {
            return if is_folder { Ok(()) } else { Err("is the root, and not a folder") };
        };
        let parent = self.enter(above)?;
        let id = match self.child(parent, name).filter(|old| is_folder && self.folder(*old).is_some()) {
            Some(old) => {
                self.nodes[old].attributes = node.attributes;
                old
            }
            None => self.create(node)?,
        };
        self.name(parent, name, id)
    }

    /// Gives the file at `target` the further name `path`.
    pub fn link(&mut self, path: &[&[u8]], target: &[&[u8]]) -> Result<(), Refusal> {
        const STRAY: Refusal = "is a hard link to something that is no file of the image";
        let ((name, above), (old_name, old_above)) = path.split_last().zip(target.split_last()).ok_or(STRAY)?;
        let old_parent = self.enter(old_above)?;
        let id = self.child(old_parent, old_name).filter(|id| self.folder(*id).is_none()).ok_or(STRAY)?;
        let parent = self.enter(above)?;
        self.name(parent, name, id)
    }

    /// Hides what earlier layers have at `name` in the folder `above`; with no name, all that they have in it.
    pub fn hide(&mut self, above: &[&[u8]], name: Option<&[u8]>) {
        // No link is followed: a layer that turns a folder into one may still list what the folder had.
        let Some(parent) = above.iter().try_fold(ROOT, |parent, name| self.child(parent, name)) else { return };
        let Some(name) = name else { return self.empty(parent) };
        let (layer, Kind::Folder(folder)) = (self.layer, &mut self.nodes[parent].kind) else { return };
        match folder.names.get(name) {
            Some(&Child { node, layer: written }) if written == layer => self.empty(node),
            _ => drop(folder.names.remove(name)),
        }
    }

    fn empty(&mut self, id: usize) {
        let (layer, Kind::Folder(folder)) = (self.layer, &mut self.nodes[id].kind) else { return };
        if std::mem::replace(&mut folder.emptied, layer) != layer {
            folder.names.retain(|_, child| child.layer == layer);
            let kept: Vec<_> = folder.children().map(|(_, id)| id).collect();
            kept.into_iter().for_each(|id| self.empty(id));
        }
    }

    /// The folder at `path`, made if need be. Links are followed as in a chroot.
    fn enter(&mut self, path: &[&[u8]]) -> Result<usize, Refusal> {
        let mut pending: Vec<Box<[u8]>> = path.iter().rev().map(|name| (*name).into()).collect();
        let (mut trail, mut links) = (Vec::new(), 0);
        while let Some(name) = pending.pop() {
            self.steps += 1;
            let here = trail.last().copied().unwrap_or(ROOT);
            let found = self.child(here, &name);
            match (&*name, found.map(|id| &self.nodes[id].kind)) {
                _ if links > MAX_LINKS || self.steps > MAX_STEPS => return Err("lies behind too many symbolic links"),
                _ if trail.len() == MAX_DEPTH => return Err("lies too many folders deep"),
                (b"" | b".", _) => {}
                (b"..", _) => drop(trail.pop()),
                (_, Some(Kind::Link(target))) => {
                    links += 1;
                    if target.starts_with(b"/") {
                        trail.clear();
                    }
                    pending.extend(target.rsplit(|byte| *byte == b'/').map(Box::from));
                }
                (_, Some(Kind::File { .. } | Kind::Pipe)) => return Err("lies below a file"),
                (_, Some(Kind::Folder(_)) | None) => {
                    let implied = Node { attributes: IMPLIED, kind: Kind::Folder(Folder::default()) };
                    let id = found.map_or_else(|| self.create(implied), Ok)?;
                    self.name(here, &name, id)?;
                    trail.push(id);
                }
            }
        }
        Ok(trail.last().copied().unwrap_or(ROOT))
    }

    fn create(&mut self, node: Node) -> Result<usize, Refusal> {
        if self.nodes.len() == MAX_NODES {
            return Err("is one of too many files");
        }
        self.text += if let Kind::Link(target) = &node.kind { target.len() } else { 0 };
        self.nodes.push(node);
        Ok(self.nodes.len() - 1)
    }

    fn name(&mut self, parent: usize, name: &[u8], id: usize) -> Result<(), Refusal> {
        let Kind::Folder(folder) = &mut self.nodes[parent].kind else { return Err("lies below a file") };
        if name.len() > MAX_NAME {
            return Err("has a name of more than 255 bytes");
        }
        let child = Child { node: id, layer: self.layer };
        match folder.names.get_mut(name) {
            Some(old) => *old = child,
            None => {
                self.text += name.len() + size_of::<(Box<[u8]>, Child)>();
                folder.names.insert(name.into(), child);
            }
        }
        if self.text > MAX_TEXT { Err("is one of too many names") } else { Ok(()) }
    }

    pub fn folder(&self, id: usize) -> Option<&Folder> {
        if let Kind::Folder(folder) = &self.nodes[id].kind { Some(folder) } else { None }
    }

    fn child(&self, parent: usize, name: &[u8]) -> Option<usize> {
        self.folder(parent)?.names.get(name).map(|child| child.node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pipe() -> Node {
        Node { attributes: IMPLIED, kind: Kind::Pipe }
    }

    #[test]
    fn files_names_and_steps_have_limits() {
        let mut tree = Tree::new();
        tree.nodes.resize_with(MAX_NODES - 1, pipe);
        assert_eq!([(); 2].map(|()| tree.add(&[b"a"], pipe())), [Ok(()), Err("is one of too many files")]);

        let mut tree = Tree { text: MAX_TEXT - MAX_PATH, ..Tree::new() };
        let link = Node { attributes: IMPLIED, kind: Kind::Link([b'a'; MAX_PATH].into()) };
        assert_eq!([pipe(), link].map(|node| tree.add(&[b"a"], node)), [Ok(()), Err("is one of too many names")]);

        let mut tree = Tree { steps: MAX_STEPS - 1, ..Tree::new() };
        let added = [(); 2].map(|()| tree.add(&[b"a", b"b"], pipe()));
        assert_eq!(added, [Ok(()), Err("lies behind too many symbolic links")]);
    }
}

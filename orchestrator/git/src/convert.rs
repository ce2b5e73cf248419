//! The difference between a file as git stores it and as it is checked out. Only the base's attributes count, and only
//! line endings and Git LFS are converted: no filter program is ever run.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::error::{Context, Result, garbled};
use crate::operator::Operator;
use crate::path::file_name;
use crate::store::{Reader, Store, replace};
use crate::tree::{Blob, Entry, Files, Format, LINK, hex};

/// The settings that decide line endings where attributes do not. A colony has the default.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LineEndings {
    guess_text: bool,
    crlf: bool,
}

impl LineEndings {
    pub fn of(operator: &Operator) -> Self {
        let is = |key, value: &str| operator.get(key).is_some_and(|set| set.eq_ignore_ascii_case(value));
        let guess_text = operator.is_on("core.autocrlf");
        Self { guess_text, crlf: if guess_text { !is("core.autocrlf", "input") } else { is("core.eol", "crlf") } }
    }
}

#[derive(Clone, Debug, Default)]
struct Values {
    text: String,
    eol: String,
    filter: String,
    /// An attribute that changes the file in the user's checkout in a way that is not reproduced here.
    foreign: Option<String>,
}

/// The attributes of some paths.
pub(crate) struct Attributes {
    values: HashMap<Vec<u8>, Values>,
    endings: LineEndings,
}

impl Attributes {
    /// Starts no process if `base` has no `.gitattributes`.
    pub fn of<'a>(
        store: &Store,
        base: &Files,
        paths: impl Iterator<Item = &'a [u8]>,
        endings: LineEndings,
    ) -> Result<Self> {
        let mut attributes = Self { values: HashMap::new(), endings };
        let mut files = base.iter().filter(|(path, _)| file_name(path) == b".gitattributes").peekable();
        let mut paths = paths.peekable();
        if files.peek().is_none() || paths.peek().is_none() {
            return Ok(attributes);
        }
        let index = store.temporary_index(files)?;
        let output = (store.git("check-attr").env("GIT_INDEX_FILE", index.path()))
            .args(["--cached", "--stdin", "-z", "--all"])
            .env("GIT_FLUSH", "0")
            .stdin(paths.flat_map(|path| path.iter().copied().chain([0])).collect::<Vec<_>>())
            .run()?;
        let fields: Vec<_> = output.stdout.split(|&byte| byte == 0).collect();
        let (triples, [_]) = fields.as_chunks() else { return Err(garbled("check-attr")) };
        for [path, name, value] in triples {
            let (values, value) = (attributes.values.entry(path.to_vec()).or_default(), String::from_utf8_lossy(value));
            match *name {
                b"text" => values.text = value.into(),
                b"crlf" if values.text.is_empty() => values.text = value.into(),
                b"eol" => values.eol = value.into(),
                b"filter" if value != "unset" => values.filter = value.into(),
                b"ident" | b"working-tree-encoding" if value != "unset" => {
                    values.foreign = Some(crate::text::shown(name))
                }
                _ => {}
            }
        }
        Ok(attributes)
    }

    /// The attribute, if any, by which the user's checkout holds `path` in a form that only their git can make.
    pub fn foreign(&self, path: &[u8], operator: &Operator) -> Option<String> {
        let values = self.values.get(path)?;
        let driver = format!("filter.{}.", values.filter);
        let filtered = values.filter != "lfs" && operator.all().any(|(key, _)| key.starts_with(&driver));
        filtered.then(|| format!("filter={}", values.filter.escape_debug())).or_else(|| values.foreign.clone())
    }

    pub fn is_lfs(&self, path: &[u8]) -> bool {
        self.values.get(path).is_some_and(|values| values.filter == "lfs")
    }

    /// `None` if `data` is not text; else whether it is checked out with CRLF.
    fn crlf(&self, path: &[u8], data: &[u8]) -> Option<bool> {
        let (text, eol) = self.values.get(path).map_or(("", ""), |values| (&*values.text, &*values.eol));
        let is_text = match (text, eol) {
            ("unset", _) => false,
            ("auto", _) => !looks_binary(data),
            ("set" | "input", _) | (_, "lf" | "crlf") => true,
            _ => self.endings.guess_text && !looks_binary(data),
        };
        is_text.then_some(eol == "crlf" || eol != "lf" && text != "input" && self.endings.crlf)
    }

    /// Turns a checked-out file into what git stores. `was` is what git stored for that path before.
    pub fn to_stored(
        &self,
        path: &[u8],
        mut file: Blob,
        was: Option<&Entry>,
        reader: &mut Reader,
        store: &Store,
    ) -> Result<Blob> {
        if file.mode == LINK || file.data.is_empty() {
            return Ok(file);
        }
        if self.is_lfs(path) && Pointer::parse(&file.data).is_none() {
            // A file that was committed without Git LFS, against its attributes, is not changed by being read.
            if was.is_none_or(|was| was.id != store.format.blob_id(&file.data)) {
                file.data = Pointer::store(&file.data, &store.dir.join("lfs"))?;
            }
        } else if self.crlf(path, &file.data).is_some() && has_crlf(&file.data) {
            // One that was committed with CRLF keeps it, or touching it would change every line.
            if !was.map(|was| reader.get(&was.id)).transpose()?.is_some_and(|data| has_crlf(&data)) {
                let lines = file.data.split_inclusive(|&byte| byte == b'\n');
                let parts = lines.flat_map(|line| line.strip_suffix(b"\r\n").map_or([line, b""], |text| [text, b"\n"]));
                file.data = parts.flatten().copied().collect();
            }
        }
        Ok(file)
    }

    /// Turns what git stores into the checked-out file, with Git LFS content from the first of `lfs_dirs` that has it.
    pub fn to_checked_out<'a>(&self, path: &[u8], stored: &'a Blob, lfs_dirs: &[PathBuf]) -> Content<'a> {
        let data = &stored.data;
        if stored.mode == LINK {
            return Content::Bytes(data.into());
        }
        if let Some(pointer) = self.is_lfs(path).then(|| Pointer::parse(data)).flatten() {
            return lfs_dirs.iter().find_map(|dir| pointer.open(dir)).map_or(Content::Missing, Content::Large);
        }
        if self.crlf(path, data) != Some(true) || has_crlf(data) {
            return Content::Bytes(data.into());
        }
        Content::Bytes(data.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&b"\r\n"[..]).into())
    }
}

pub(crate) enum Content<'a> {
    Bytes(Cow<'a, [u8]>),
    Large(File),
    /// A Git LFS file that has not been fetched.
    Missing,
}

impl Content<'_> {
    /// Writes `pointer` for content that is missing.
    pub fn write_to(self, file: &mut File, pointer: &[u8]) -> std::io::Result<()> {
        match self {
            Self::Bytes(bytes) => std::io::Write::write_all(file, &bytes),
            Self::Large(mut content) => std::io::copy(&mut content, file).map(drop),
            Self::Missing => std::io::Write::write_all(file, pointer),
        }
    }
}

fn has_crlf(data: &[u8]) -> bool {
    data.contains(&b'\r') && data.windows(2).any(|pair| pair == b"\r\n")
}

/// git's test for `text=auto`: a NUL, a carriage return on its own, or more than one control code in 128 bytes.
fn looks_binary(data: &[u8]) -> bool {
    let lone_cr = data.windows(2).any(|pair| pair[0] == b'\r' && pair[1] != b'\n') || data.ends_with(b"\r");
    let body = data.strip_suffix(b"\x1a").unwrap_or(data);
    let odd = body.iter().filter(|byte| byte.is_ascii_control() && !b"\r\n\t\x08\x0c\x1b".contains(byte)).count();
    lone_cr || data.contains(&0) || odd > (data.len() - odd) / 128
}

/// What git stores in place of a Git LFS file.
pub(crate) struct Pointer {
    pub oid: String,
    size: u64,
}

const POINTER_START: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:";

impl Pointer {
    pub fn parse(data: &[u8]) -> Option<Self> {
        let rest = str::from_utf8(data.strip_prefix(POINTER_START.as_bytes())?).ok()?;
        let (oid, size) = rest.split_once("\nsize ")?;
        let valid = oid.len() == 64 && oid.bytes().all(|byte| byte.is_ascii_hexdigit());
        valid.then_some(Self { oid: oid.to_owned(), size: size.trim_end().parse().ok()? })
    }

    /// Keeps `content` in `lfs_dir`, and returns its pointer.
    fn store(content: &[u8], lfs_dir: &Path) -> Result<Vec<u8>> {
        let pointer = Self { oid: hex(&Format::Sha256.hash(&[content])), size: content.len() as u64 };
        if pointer.open(lfs_dir).is_none() {
            fs::create_dir_all(pointer.folder(lfs_dir)).cannot("write in", lfs_dir)?;
            replace(&pointer.folder(lfs_dir).join(&pointer.oid), content)?;
        }
        Ok(format!("{POINTER_START}{}\nsize {}\n", pointer.oid, pointer.size).into_bytes())
    }

    fn folder(&self, lfs_dir: &Path) -> PathBuf {
        lfs_dir.join("objects").join(&self.oid[..2]).join(&self.oid[2..4])
    }

    pub fn open(&self, lfs_dir: &Path) -> Option<File> {
        let file = File::open(self.folder(lfs_dir).join(&self.oid)).ok()?;
        (file.metadata().ok()?.len() == self.size).then_some(file)
    }
}

//! What is known about libraries' frames. It is data, kept in `frames/*.yaml`, to which a site can add.

mod index;
mod name;
mod pattern;
mod role;

pub(crate) use role::{Role, Roles};

use index::{Match, Section};
use std::borrow::Cow;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use whyhung_snapshot::{Frame, FrameKind};

const BUILTIN: &str = include_str!(concat!(env!("OUT_DIR"), "/frames.index"));
const SITE_FILE: &str = "/etc/whyhung/frames.yaml";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A frames file that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{}: {why}", path.display())]
pub struct Error {
    path: PathBuf,
    why: String,
}

/// What the patterns that match one name say about it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Meaning {
    pub roles: Roles,
    pub library: Option<String>,
}

impl<'a> FromIterator<Match<'a>> for Meaning {
    fn from_iter<I: IntoIterator<Item = Match<'a>>>(matches: I) -> Self {
        let join = |all: Self, one: Match| Self {
            roles: all.roles.and(one.roles),
            library: all.library.or_else(|| Some(one.library.into())),
        };
        matches.into_iter().fold(Self::default(), join)
    }
}

#[derive(Debug)]
pub struct Knowledge {
    indexes: Vec<Cow<'static, str>>,
}

impl Knowledge {
    pub fn builtin() -> Self {
        Self { indexes: vec![BUILTIN.into()] }
    }

    /// What is built in, and the site's `/etc/whyhung/frames.yaml` if it exists.
    pub fn for_site() -> Result<Self, Error> {
        let site = Path::new(SITE_FILE);
        if site.exists() { Self::builtin().with_file(site) } else { Ok(Self::builtin()) }
    }

    pub fn with_file(mut self, path: &Path) -> Result<Self, Error> {
        let error = |why: String| Error { path: path.into(), why };
        let text = std::fs::File::open(path).and_then(|file| io::read_to_string(file.take(MAX_FILE_BYTES + 1)));
        let text = text.map_err(|why| error(why.to_string()))?;
        if text.len() as u64 > MAX_FILE_BYTES {
            return Err(error("a frames file may hold at most 1 MiB".into()));
        }
        let text = text.trim_start_matches('\u{feff}');
        whyhung_yaml::check(text).map_err(|why| error(why.to_string()))?;
        let lines = index::lines(text).map_err(error)?;
        self.indexes.insert(0, index::join(lines).into());
        Ok(self)
    }

    fn find(&self, section: Section, text: &str) -> impl Iterator<Item = Match<'_>> {
        self.indexes.iter().flat_map(move |index| index::find(index, section, text))
    }

    /// The name to show for a frame, and what the frame means. Its module speaks only where its name says nothing.
    pub(crate) fn frame(&self, frame: &Frame) -> (Option<String>, Meaning) {
        let Some(function) = frame.function.as_deref() else { return (None, self.module(frame)) };
        if frame.kind == FrameKind::Python {
            return (Some(function.into()), self.python_frame(function, frame.file.as_deref().unwrap_or("")));
        }
        let shown = name::shown(function);
        let key = pattern::key(&shown);
        let meaning: Meaning = if frame.kind == FrameKind::Kernel {
            let call = name::system_call(key);
            self.find(Section::Kernel, key)
                .chain(call.iter().flat_map(|call| self.find(Section::Kernel, call)))
                .collect()
        } else {
            let call = name::mpi_call(key).map(|call| (self.find(Section::Native, &call).collect::<Meaning>(), call));
            if let Some((meaning, call)) = call.filter(|(meaning, _)| meaning.roles.meets(Roles::CALLS)) {
                return (Some(call), meaning);
            }
            self.find(Section::Native, key).collect()
        };
        (Some(shown), if meaning.roles.is_empty() { self.module(frame) } else { meaning })
    }

    fn python_frame(&self, qualified: &str, file: &str) -> Meaning {
        let function = qualified.rsplit('.').next().unwrap_or(qualified);
        // py-spy shortens paths, so the two are compared from the end for as long as both last.
        let same_file = |pattern: &str| pattern.rsplit('/').zip(file.rsplit('/')).all(|(a, b)| pattern::matches(a, b));
        let known: Meaning = self.find(Section::Python, function).filter(|found| same_file(found.detail)).collect();
        let role = match file {
            _ if !known.roles.is_empty() => return known,
            _ if file.contains("-packages/") => Role::Library,
            _ if file.contains("/lib/python") || file.contains("/lib64/python") => Role::Runtime,
            _ => return known,
        };
        Meaning { roles: Roles::of(&[role]), library: None }
    }

    /// What the frame's executable, library or kernel module is, by its file name or else by its path.
    pub(crate) fn module(&self, frame: &Frame) -> Meaning {
        let Some(path) = frame.module.as_deref() else { return Meaning::default() };
        let by_name: Meaning = self.find(Section::Modules, base_name(path)).collect();
        if by_name.roles.is_empty() { self.find(Section::Modules, path).collect() } else { by_name }
    }

    pub(crate) fn program(&self, name: &str) -> Roles {
        self.find(Section::Programs, name).collect::<Meaning>().roles
    }

    pub(crate) fn thread(&self, name: &str) -> Roles {
        self.find(Section::Threads, name).collect::<Meaning>().roles
    }

    pub(crate) fn filesystem(&self, kind: &str) -> Meaning {
        self.find(Section::Filesystems, kind).collect()
    }

    /// The file that a kernel function serves.
    pub(crate) fn file_read_by(&self, function: &str) -> Option<&str> {
        self.find(Section::Reads, pattern::key(function)).next().map(|found| found.detail)
    }

    /// What a programmer wrote to get to a library's inner function.
    pub(crate) fn call_behind(&self, function: &str) -> Option<&str> {
        self.find(Section::Calls, pattern::key(function)).next().map(|found| found.detail)
    }
}

/// The last part of a path.
pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

//! What is known about libraries' frames. It is data, kept in `frames/*.yaml`, to which a site can add.

mod name;
mod pattern;
mod role;

pub(crate) use role::{Role, Roles};

use pattern::Patterns;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use whyhung_snapshot::{Frame, FrameKind};

const BUILTIN: [&str; 7] = [
    include_str!("../../frames/system.yaml"),
    include_str!("../../frames/pools.yaml"),
    include_str!("../../frames/mpi.yaml"),
    include_str!("../../frames/gpu.yaml"),
    include_str!("../../frames/learning.yaml"),
    include_str!("../../frames/languages.yaml"),
    include_str!("../../frames/kernel.yaml"),
];
const SITE_FILE: &str = "/etc/whyhung/frames.yaml";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A frames file that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{}: {why}", path.display())]
pub struct Error {
    path: PathBuf,
    why: String,
}

/// Each item holds one or more patterns, with spaces between them.
type Section<Key = Role> = BTreeMap<Key, Vec<String>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Library {
    library: String,
    #[serde(default)]
    native: Section,
    #[serde(default)]
    python: Section,
    #[serde(default)]
    kernel: Section,
    #[serde(default)]
    modules: Section,
    #[serde(default)]
    programs: Section,
    #[serde(default)]
    threads: Section,
    #[serde(default)]
    filesystems: Section,
    #[serde(default)]
    reads: Section<String>,
}

/// What the patterns that match one name say about it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Meaning {
    pub roles: Roles,
    library: Option<usize>,
}

impl<'a> FromIterator<&'a Meaning> for Meaning {
    fn from_iter<I: IntoIterator<Item = &'a Meaning>>(matches: I) -> Self {
        let join =
            |all: Self, one: &Self| Self { roles: all.roles.and(one.roles), library: all.library.or(one.library) };
        matches.into_iter().fold(Self::default(), join)
    }
}

#[derive(Debug, Default)]
pub struct Knowledge {
    libraries: Vec<String>,
    native: Patterns<Meaning>,
    /// By function, each with the pattern for its file.
    python: Patterns<(String, Meaning)>,
    kernel: Patterns<Meaning>,
    modules: Patterns<Meaning>,
    programs: Patterns<Meaning>,
    threads: Patterns<Meaning>,
    filesystems: Patterns<Meaning>,
    reads: Patterns<String>,
}

impl Knowledge {
    pub fn builtin() -> Self {
        let mut knowledge = Self::default();
        BUILTIN.iter().for_each(|text| knowledge.add(text).expect("the built-in frames are valid"));
        knowledge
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
        self.add(text.trim_start_matches('\u{feff}')).map_err(error)?;
        Ok(self)
    }

    fn add(&mut self, yaml: &str) -> Result<(), String> {
        let libraries: Option<Vec<Library>> = serde_yaml::from_str(yaml).map_err(|error| error.to_string())?;
        for entry in libraries.unwrap_or_default() {
            let meaning = |role: &Role| Meaning { roles: Roles::of(&[*role]), library: Some(self.libraries.len()) };
            let functions = [(&entry.native, &mut self.native), (&entry.kernel, &mut self.kernel)];
            for (section, patterns) in functions {
                for (role, pattern) in spell_out(section)? {
                    patterns.add(name::key(&pattern).into(), meaning(role));
                }
            }
            for (section, patterns) in [
                (&entry.modules, &mut self.modules),
                (&entry.programs, &mut self.programs),
                (&entry.threads, &mut self.threads),
                (&entry.filesystems, &mut self.filesystems),
            ] {
                spell_out(section)?.into_iter().for_each(|(role, pattern)| patterns.add(pattern, meaning(role)));
            }
            for (role, pattern) in spell_out(&entry.python)? {
                let parts = pattern.rsplit_once(':');
                let (file, function) =
                    parts.ok_or_else(|| format!("the Python pattern `{pattern}` is not FILE:FUNCTION"))?;
                self.python.add(function.into(), (file.into(), meaning(role)));
            }
            spell_out(&entry.reads)?.into_iter().for_each(|(file, pattern)| self.reads.add(pattern, file.clone()));
            self.libraries.push(entry.library);
        }
        Ok(())
    }

    /// The name to show for a frame, and what the frame means. Its module speaks only where its name says nothing.
    pub(crate) fn frame(&self, frame: &Frame) -> (Option<String>, Meaning) {
        let mut shown = frame.function.as_deref().map(name::shown);
        let key = shown.as_deref().map(name::key);
        let meaning: Meaning = match (frame.kind, key) {
            (_, None) => Meaning::default(),
            (FrameKind::Python, _) => self.python_frame(frame),
            (FrameKind::Kernel, Some(key)) => {
                let call = name::system_call(key);
                self.kernel.find(key).chain(call.iter().flat_map(|call| self.kernel.find(call))).collect()
            }
            (FrameKind::Native, Some(key)) => {
                let call = name::mpi_call(key).map(|call| (self.native.find(&call).collect::<Meaning>(), call));
                match call.filter(|(meaning, _)| meaning.roles.meets(Roles::CALLS)) {
                    Some((meaning, call)) => {
                        shown = Some(call);
                        meaning
                    }
                    None => self.native.find(key).collect(),
                }
            }
        };
        let by_module = frame.kind != FrameKind::Python && meaning.roles.is_empty();
        (shown, if by_module { self.module(frame) } else { meaning })
    }

    fn python_frame(&self, frame: &Frame) -> Meaning {
        let (function, file) = (frame.function.as_deref().unwrap_or(""), frame.file.as_deref().unwrap_or(""));
        // py-spy shortens paths, so the two are compared from the end for as long as both last.
        let same_file = |pattern: &str| pattern.rsplit('/').zip(file.rsplit('/')).all(|(a, b)| pattern::matches(a, b));
        let known: Meaning = self.python.find(function).filter(|(file, _)| same_file(file)).map(|(_, m)| m).collect();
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
        let by_name: Meaning = self.modules.find(base_name(path)).collect();
        if by_name.roles.is_empty() { self.modules.find(path).collect() } else { by_name }
    }

    pub(crate) fn program(&self, name: &str) -> Roles {
        self.programs.find(name).collect::<Meaning>().roles
    }

    pub(crate) fn thread(&self, name: &str) -> Roles {
        self.threads.find(name).collect::<Meaning>().roles
    }

    pub(crate) fn filesystem(&self, kind: &str) -> Meaning {
        self.filesystems.find(kind).collect()
    }

    /// The file that a kernel function serves.
    pub(crate) fn file_read_by(&self, function: &str) -> Option<&str> {
        self.reads.find(name::key(function)).next().map(String::as_str)
    }

    pub(crate) fn library(&self, meaning: Meaning) -> Option<&str> {
        meaning.library.map(|index| self.libraries[index].as_str())
    }
}

fn spell_out<Key>(section: &Section<Key>) -> Result<Vec<(&Key, String)>, String> {
    let mut all = Vec::new();
    for (key, items) in section {
        for pattern in items.iter().flat_map(|item| item.split_whitespace()) {
            let spelled = pattern::expand(pattern).map_err(|why| format!("the pattern `{pattern}` {why}"))?;
            all.extend(spelled.into_iter().map(|pattern| (key, pattern)));
        }
    }
    Ok(all)
}

/// The last part of a path.
pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

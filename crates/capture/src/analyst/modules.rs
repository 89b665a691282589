//! Opening a process's executables and libraries, once each.

use super::Space;
use crate::facts::read_patiently;
use crate::maps::{FileId, Mapping};
use crate::message::{Analysed, gap_from};
use crate::patience::{Resource, patiently};
use std::cell::Cell;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use whyhung_unwind::{Elf, Module, Source};
use whyhung_worker::Sender;

pub struct Loaded {
    pub path: PathBuf,
    /// `None` if it is no ELF file, or could be read neither from its filesystem nor from memory.
    pub module: Option<Rc<Module>>,
    pub build_id: Option<String>,
    /// The first process that was seen with it.
    space: Arc<Space>,
    device: (u32, u32),
    has_file: bool,
}

impl Loaded {
    /// It can be read only while its process lives.
    pub fn is_in_memory(&self) -> bool {
        !self.has_file
    }

    /// Opens a debug file: the container's, or else the node's.
    pub fn open_beside(&self, path: &Path) -> Option<Box<dyn Source>> {
        let is_beside = path.starts_with(self.path.parent()?);
        let resource = if is_beside { Resource::Filesystem { device: self.device } } else { Resource::DebugFiles };
        let places = places(&self.space, path);
        let file = patiently(resource, move || {
            places.iter().map(|place| open(place)).find(Result::is_ok).unwrap_or(Err(io::ErrorKind::NotFound.into()))
        });
        Some(Box::new(OnDisk { file: Arc::new(file.ok()?), resource }))
    }
}

pub struct Modules {
    pub loaded: Vec<Loaded>,
    pub handles: HashMap<FileId, Arc<OwnedFd>>,
    indexes: HashMap<FileId, usize>,
    sender: Sender<Analysed>,
}

impl Modules {
    pub fn new(sender: &Sender<Analysed>) -> Self {
        Self { loaded: Vec::new(), handles: HashMap::new(), indexes: HashMap::new(), sender: sender.clone() }
    }

    /// The index of the module behind a mapping, if it has one.
    pub fn of(&mut self, space: &Arc<Space>, mapping: &Mapping) -> Option<usize> {
        if mapping.file.inode == 0 && space.maps.path(mapping) != Path::new("[vdso]") {
            return None;
        }
        if let Some(&index) = self.indexes.get(&mapping.file) {
            return Some(index);
        }
        let loaded = self.load(space, mapping);
        self.loaded.push(loaded);
        self.indexes.insert(mapping.file, self.loaded.len() - 1);
        Some(self.loaded.len() - 1)
    }

    fn load(&self, space: &Arc<Space>, mapping: &Mapping) -> Loaded {
        let (path, id) = (space.maps.path(mapping).to_owned(), mapping.file);
        let parts = match id.inode {
            0 => vec![Mapping { offset: 0, ..mapping.clone() }],
            _ => space.maps.mappings.iter().filter(|part| part.file == id && part.readable).cloned().collect(),
        };
        let in_memory = InMemory { memory: space.memory.clone(), parts, inode: id.inode };
        let complaint = Complaint {
            about: format!("names and lines in {}", path.display()),
            sender: self.sender.clone(),
            made: Cell::new(false),
        };
        let on_disk = (id.inode != 0)
            .then(|| self.open(space, mapping, &in_memory).inspect_err(|error| complaint.make(error)).ok())
            .flatten();
        let has_file = on_disk.is_some();
        let elf = Elf::open(Box::new(Either { on_disk, in_memory, complaint })).ok();
        let build_id = elf.as_ref().and_then(Elf::build_id);
        Loaded {
            path,
            module: elf.map(|elf| Rc::new(Module::new(elf))),
            build_id,
            space: space.clone(),
            device: id.device,
            has_file,
        }
    }

    fn open(&self, space: &Space, mapping: &Mapping, in_memory: &InMemory) -> io::Result<OnDisk> {
        let resource = Resource::Filesystem { device: mapping.file.device };
        let try_place = |place: PathBuf| {
            let (inode, file) =
                patiently(resource, move || open(&place).and_then(|file| Ok((file.metadata()?.ino(), file))))?;
            Ok((inode, OnDisk { file: Arc::new(file), resource }))
        };
        let mut failure = io::Error::other("the file has been deleted or replaced");
        if let Some(handle) = self.handles.get(&mapping.file) {
            match try_place(through(handle)) {
                Ok((_, file)) => return Ok(file),
                Err(error) => failure = error,
            }
        }
        for place in places(space, space.maps.path(mapping)) {
            // A path may lead to another file by now. An overlay may show the same file under another number.
            let same_start = |file: &OnDisk| {
                file.read_at(0, 4096).ok().is_some_and(|start| in_memory.read_at(0, 4096).ok() == Some(start))
            };
            match try_place(place) {
                Ok((inode, file)) if inode == mapping.file.inode || same_start(&file) => return Ok(file),
                Err(error) if error.kind() != io::ErrorKind::NotFound => failure = error,
                _ => {}
            }
        }
        Err(failure)
    }
}

/// Opening this path checks our own permissions on the file, whoever made the handle.
fn through(handle: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}

fn places(space: &Space, path: &Path) -> Vec<PathBuf> {
    let inside = space.root.as_ref().map(|root| through(root).join(path.strip_prefix("/").unwrap_or(path)));
    inside.into_iter().chain([path.to_owned()]).collect()
}

/// Only a regular file: opening a device acts on it.
fn open(path: &Path) -> io::Result<File> {
    let handle = File::options().read(true).custom_flags(libc::O_PATH).open(path)?;
    if !handle.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(through(&handle.into()))
}

struct OnDisk {
    file: Arc<File>,
    resource: Resource,
}

impl Source for OnDisk {
    fn read_at(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        read_patiently(&self.file, self.resource, offset, length)
    }
}

/// The parts of a file that a process has loaded: code, unwind tables and exported names.
struct InMemory {
    memory: Arc<File>,
    parts: Vec<Mapping>,
    inode: u64,
}

impl Source for InMemory {
    fn read_at(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < length {
            let at = offset.saturating_add(bytes.len() as u64);
            let address = |part: &Mapping| {
                part.start.checked_add(at.checked_sub(part.offset)?).filter(|address| *address < part.end)
            };
            let Some((address, end)) = self.parts.iter().find_map(|part| Some((address(part)?, part.end))) else {
                break;
            };
            let wanted = (length - bytes.len()).min((end - address) as usize);
            match read_patiently(&self.memory, Resource::MappedFile { inode: self.inode }, address, wanted)? {
                more if more.is_empty() => break,
                more => bytes.extend(more),
            }
        }
        Ok(bytes)
    }

    fn loaded_at(&self) -> u64 {
        self.parts.first().map_or(0, |part| part.start)
    }
}

struct Complaint {
    about: String,
    sender: Sender<Analysed>,
    made: Cell<bool>,
}

impl Complaint {
    fn make(&self, error: &io::Error) {
        if !self.made.replace(true) {
            self.sender.send(&Analysed::Gap(gap_from(None, &self.about, error)));
        }
    }
}

/// The file while it answers. Reading memory instead can make the job's node fetch pages, and shows less.
struct Either {
    on_disk: Option<OnDisk>,
    in_memory: InMemory,
    complaint: Complaint,
}

impl Source for Either {
    fn read_at(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        match self.on_disk.as_ref().map(|file| file.read_at(offset, length)) {
            Some(Ok(bytes)) => Ok(bytes),
            Some(Err(error)) => {
                if error.kind() != io::ErrorKind::InvalidInput {
                    self.complaint.make(&error);
                }
                self.in_memory.read_at(offset, length).ok().filter(|bytes| bytes.len() == length).ok_or(error)
            }
            None => self.in_memory.read_at(offset, length),
        }
    }

    fn loaded_at(&self) -> u64 {
        self.in_memory.loaded_at()
    }
}

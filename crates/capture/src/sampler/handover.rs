//! Passing a process's stacks, map and handles to the workers that run as its user.

use super::Shared;
use super::pool::Watch;
use super::process::{OpenMemory, Read};
use super::thread::Copies;
use crate::kernel_file::Directory;
use crate::maps::{FileId, Mapping, Maps};
use crate::message::{Image, Interpreter};
use crate::{channel, lock, python};
use std::os::fd::{AsRawFd, OwnedFd};

/// A handle outlives the process and its mounts.
pub struct Handles {
    root: Option<OwnedFd>,
    /// The code files that the analyst lacks.
    files: Vec<(FileId, OwnedFd)>,
}

pub fn handles(shared: &Shared, live: &Directory, maps: &Maps, watch: &Watch) -> Handles {
    let mut wanted: Vec<_> = {
        let sent = lock(&shared.analyst);
        maps.code_files().filter(|mapping| !sent.contains(&mapping.file)).collect()
    };
    wanted.dedup_by_key(|mapping| mapping.file);
    let privileged = nix::unistd::geteuid().is_root();
    let open = |mapping: &Mapping| {
        let mapped = || live.handle(&format!("map_files/{:x}-{:x}", mapping.start, mapping.end)).ok();
        // Anyone else finds files by their paths, which a deleted program has lost.
        let deleted = || format!("{} (deleted)", maps.path(mapping).display());
        let is_program = || live.link("exe").is_ok_and(|exe| exe.to_string_lossy() == deleted());
        let program = || (maps.is_deleted(mapping) && is_program()).then(|| live.handle("exe").ok()).flatten();
        Some((mapping.file, watch.during(Read::Memory, || privileged.then(mapped).flatten().or_else(program))?))
    };
    Handles {
        files: wanted.into_iter().filter_map(open).collect(),
        root: watch.during(Read::Stat, || live.handle("root").ok()),
    }
}

/// `news` comes with the first image after the process's map has changed.
pub fn to_analyst(shared: &Shared, mut image: Image, copies: Copies, news: Option<(&OpenMemory, Handles)>) {
    let (mut bytes, mut fds) = (copies.unshelved, Vec::new());
    image.slot = copies.slot.map(|slot| slot.hand_over());
    if let Some((memory, Handles { root, files })) = &news {
        image.maps = Some(bytes.len());
        bytes.extend_from_slice(&memory.maps.text);
        fds.push(memory.file.as_raw_fd());
        if let Some(root) = root {
            image.files = files.iter().map(|(id, _)| *id).collect();
            fds.extend([root].into_iter().chain(files.iter().map(|(_, file)| file)).map(AsRawFd::as_raw_fd));
        }
    }
    let mut sent = lock(&shared.analyst);
    let _ = channel::send(&shared.plan.to_analyst, &image, &bytes, &fds);
    sent.extend(image.files);
}

/// Does nothing for a process without Python.
pub fn to_python(shared: &Shared, image: &Image, memory: &OpenMemory) {
    let Some(code) = python::interpreter_in(&memory.maps) else { return };
    let Image { pid, live_tid, round, .. } = *image;
    let interpreter =
        Interpreter { pid, live_tid, round, file: code.file, address: code.start, tids: image.tids.clone() };
    let _turn = lock(&shared.python);
    let _ = channel::send(&shared.plan.to_python, &interpreter, &[], &[memory.file.as_raw_fd()]);
}

//! Debug information that is kept apart from its program, in the places where gdb looks.

use crate::elf::{Elf, Source};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const DEBUG_ROOT: &str = "/usr/lib/debug";

/// Opens a path as the process would see it.
pub type Opener<'a> = &'a dyn Fn(&Path) -> Option<Box<dyn Source>>;

/// The debug file of `file`, which is at `path`. One from another build is passed over.
pub fn find_debug_file(file: &Elf, path: &Path, open: Opener<'_>) -> Option<(PathBuf, Elf)> {
    let (build_id, link) = (file.build_id(), link(file, ".gnu_debuglink"));
    let mut places: Vec<PathBuf> = build_id.as_deref().and_then(by_build_id).into_iter().collect();
    if let (Some((name, _)), Some(directory)) = (&link, path.parent()) {
        let mirrored = Path::new(DEBUG_ROOT).join(directory.strip_prefix("/").unwrap_or(directory));
        places.extend([directory.join(name), directory.join(".debug").join(name), mirrored.join(name)]);
    }
    let checksum = link.and_then(|(_, rest)| rest.last_chunk().copied().map(u32::from_le_bytes));
    places.into_iter().filter(|place| place != path).find_map(|place| {
        let found = Elf::open(open(&place)?).ok()?;
        let same_build = if build_id.is_some() { found.build_id() == build_id } else { found.crc32().ok() == checksum };
        same_build.then_some((place, found))
    })
}

/// The file into which `dwz` moved what `file` shares with others.
pub fn find_supplement(file: &Elf, path: &Path, open: Opener<'_>) -> Option<Elf> {
    let (name, build_id) = link(file, ".gnu_debugaltlink")?;
    let build_id = hex::encode(build_id);
    let places = [path.parent().map(|directory| directory.join(name)), by_build_id(&build_id)];
    let mut found = places.into_iter().filter_map(|place| Elf::open(open(&place?)?).ok());
    found.find(|found| found.build_id().as_ref() == Some(&build_id))
}

fn by_build_id(id: &str) -> Option<PathBuf> {
    let (first, rest) = id.split_at_checked(2)?;
    Some(format!("{DEBUG_ROOT}/.build-id/{first}/{rest}.debug").into())
}

/// A file name and the bytes after it.
fn link(file: &Elf, section: &str) -> Option<(PathBuf, Vec<u8>)> {
    let section = file.section(section).filter(|section| section.sh_size.get(object::LittleEndian) < 8192)?;
    let bytes = file.contents(section).ok()?;
    let end = bytes.iter().position(|&byte| byte == 0)?;
    Some((OsStr::from_bytes(&bytes[..end]).into(), bytes[end + 1..].to_vec()))
}

//! A process's memory map.

use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The same for a file in every process that maps it. All zero where there is no file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId {
    pub device: (u32, u32),
    pub inode: u64,
}

#[derive(Clone, Debug)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    pub file: FileId,
    pub name: Range<usize>,
}

#[derive(Debug, Default)]
pub struct Maps {
    pub text: Vec<u8>,
    /// In the order of their addresses.
    pub mappings: Vec<Mapping>,
}

const DELETED: &[u8] = b" (deleted)";

impl Maps {
    pub fn parse(text: Vec<u8>) -> Self {
        let mut end = 0;
        let mappings = text.split_inclusive(|&byte| byte == b'\n').filter_map(|line| {
            end += line.len();
            let complete = line.strip_suffix(b"\n")?;
            let mut fields = complete.splitn(6, |&byte| byte == b' ');
            let mut next = || str::from_utf8(fields.next()?).ok();
            let (range, permissions, offset, device, inode) = (next()?, next()?, next()?, next()?, next()?);
            let hex = |digits| u64::from_str_radix(digits, 16).ok();
            let ((from, to), (major, minor)) = (range.split_once('-')?, device.split_once(':')?);
            Some(Mapping {
                start: hex(from)?,
                end: hex(to)?,
                offset: hex(offset)?,
                readable: permissions.contains('r'),
                writable: permissions.contains('w'),
                executable: permissions.contains('x'),
                shared: permissions.contains('s'),
                file: FileId { device: (hex(major)? as u32, hex(minor)? as u32), inode: inode.parse().ok()? },
                name: end - 1 - fields.next().unwrap_or_default().trim_ascii_start().len()..end - 1,
            })
        });
        Self { mappings: mappings.collect(), text }
    }

    pub fn at(&self, address: u64) -> Option<&Mapping> {
        self.up_to(address).last().filter(|mapping| address < mapping.end)
    }

    /// The mappings that start at or before `address`.
    pub fn up_to(&self, address: u64) -> &[Mapping] {
        &self.mappings[..self.mappings.partition_point(|mapping| mapping.start <= address)]
    }

    /// The executable mappings that have a file.
    pub fn code_files(&self) -> impl Iterator<Item = &Mapping> {
        self.mappings.iter().filter(|mapping| mapping.executable && mapping.file.inode != 0)
    }

    /// The program's writable mappings, and the nameless one right after them that holds its zeroed variables.
    pub fn program_data(&self) -> impl Iterator<Item = &Mapping> {
        let program = self.code_files().next().map(|code| code.file);
        let is_data = move |mapping: &Mapping| mapping.writable && Some(mapping.file) == program;
        self.mappings.array_windows().filter_map(move |[before, mapping]| {
            let is_zeroed = is_data(before) && before.end == mapping.start && mapping.name.is_empty();
            (is_data(mapping) || is_zeroed).then_some(mapping)
        })
    }

    /// The file's path, or a name such as `[vdso]`.
    pub fn path(&self, mapping: &Mapping) -> &Path {
        let name = &self.text[mapping.name.clone()];
        Path::new(OsStr::from_bytes(name.strip_suffix(DELETED).unwrap_or(name)))
    }

    pub fn is_deleted(&self, mapping: &Mapping) -> bool {
        self.text[mapping.name.clone()].ends_with(DELETED)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_may_hold_spaces_and_any_bytes() {
        let maps = Maps::parse(
            b"1000-2000 r-xp 00003000 fd:01 77     /a b/\xff (deleted)\n3000-4000 rw-p 00000000 00:00 0 \n".into(),
        );
        let code = maps.at(0x1fff).unwrap();
        assert_eq!(maps.path(code).as_os_str().as_bytes(), b"/a b/\xff");
        assert!(maps.is_deleted(code) && code.executable && code.offset == 0x3000);
        assert!(maps.at(0x2000).is_none() && maps.path(maps.at(0x3000).unwrap()) == Path::new(""));
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
        #[test]
        fn any_text_parses(text in "([0-9a-f]{1,17}-[0-9a-f]{1,17} [rwxp-]{0,4} [0-9a-g]{1,3} [0-9]{0,2}:?[0-9] [0-9]{1,21} ?.{0,9}\n?){0,4}") {
            let maps = Maps::parse(text.into_bytes());
            for mapping in &maps.mappings {
                proptest::prop_assert!(!maps.path(mapping).as_os_str().as_bytes().contains(&b'\n'));
            }
        }
    }
}

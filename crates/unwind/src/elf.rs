//! An ELF file, read in pieces.

use object::elf::{self, CompressionHeader64, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{FileHeader, NoteIterator};
use object::{LittleEndian as LE, Pod, pod};
use std::cell::{OnceCell, RefCell};
use std::collections::hash_map::{Entry, HashMap};
use std::io;

/// Small reads go through a cache of blocks of this size.
const BLOCK: u64 = 8 << 10;
const MAX_CACHED_BLOCKS: usize = 1024;
/// The most that is read in one piece, other than a section.
const MAX_PIECE: u64 = 16 << 20;
const MAX_SECTION: u64 = crate::paged::MAX_BYTES;

pub(crate) type Section = SectionHeader64<LE>;

/// Where a file's bytes come from.
pub trait Source {
    /// Returns fewer than `length` bytes only at the end of the file.
    fn read_at(&self, offset: u64, length: usize) -> io::Result<Vec<u8>>;

    /// Where the file starts in a process, if its bytes come from there.
    fn loaded_at(&self) -> u64 {
        0
    }
}

impl Source for Vec<u8> {
    fn read_at(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let rest = self.get(offset as usize..).unwrap_or_default();
        Ok(rest[..length.min(rest.len())].to_vec())
    }
}

pub(crate) fn damaged(what: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.to_string())
}

pub struct Elf {
    source: Box<dyn Source>,
    blocks: RefCell<HashMap<u64, Vec<u8>>>,
    header: FileHeader64<LE>,
    segments: Vec<ProgramHeader64<LE>>,
    /// The headers and their names.
    sections: OnceCell<(Vec<Section>, Vec<u8>)>,
}

impl Elf {
    pub fn open(source: Box<dyn Source>) -> io::Result<Self> {
        let start = source.read_at(0, BLOCK as usize)?;
        let header = FileHeader64::<LE>::parse(&*start).ok().filter(|header| header.is_little_endian());
        let header = *header.ok_or_else(|| damaged("not a 64-bit ELF file"))?;
        let blocks = RefCell::new(HashMap::from([(0, start)]));
        let mut elf = Self { source, blocks, header, segments: Vec::new(), sections: OnceCell::new() };
        elf.segments = elf.array(header.e_phoff(LE), header.e_phnum(LE).into())?;
        Ok(elf)
    }

    /// Up to `length` bytes: fewer at the end of the file.
    pub(crate) fn read_up_to(&self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        if length > MAX_PIECE || offset > i64::MAX as u64 - MAX_PIECE {
            return Err(damaged("a table is larger than any real one"));
        }
        if length > BLOCK {
            return self.source.read_at(offset, length as usize);
        }
        let mut blocks = self.blocks.borrow_mut();
        if blocks.len() > MAX_CACHED_BLOCKS {
            blocks.clear();
        }
        let mut bytes = Vec::with_capacity(length as usize);
        for index in offset / BLOCK..(offset + length).div_ceil(BLOCK) {
            let block = match blocks.entry(index) {
                Entry::Occupied(block) => block.into_mut(),
                Entry::Vacant(place) => place.insert(self.source.read_at(index * BLOCK, BLOCK as usize)?),
            };
            let rest = block.get(offset.saturating_sub(index * BLOCK) as usize..).unwrap_or_default();
            bytes.extend_from_slice(&rest[..rest.len().min(length as usize - bytes.len())]);
        }
        Ok(bytes)
    }

    pub(crate) fn read(&self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let bytes = self.read_up_to(offset, length)?;
        if bytes.len() as u64 == length { Ok(bytes) } else { Err(damaged("the file is cut short")) }
    }

    pub(crate) fn array<T: Pod>(&self, offset: u64, count: u64) -> io::Result<Vec<T>> {
        let bytes = self.read(offset, count.saturating_mul(size_of::<T>() as u64))?;
        Ok(pod::slice_from_all_bytes(&bytes).map_err(|()| damaged("a table is cut short"))?.to_vec())
    }

    pub(crate) fn segments(&self, kind: elf::ProgramType) -> impl Iterator<Item = &ProgramHeader64<LE>> {
        self.segments.iter().filter(move |segment| segment.p_type.get(LE) == kind)
    }

    /// The address that the linker gave to the byte at `offset`.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.segments(elf::PT_LOAD).find_map(|segment| {
            let within = offset.checked_sub(segment.p_offset.get(LE)).filter(|at| *at < segment.p_filesz.get(LE))?;
            segment.p_vaddr.get(LE).checked_add(within)
        })
    }

    /// How far the loader moved the file, given where it mapped the code that starts in the page at `offset`.
    pub fn moved_by(&self, mapped_at: u64, offset: u64) -> Option<u64> {
        let mut code = self.segments(elf::PT_LOAD).filter(|segment| segment.p_flags.get(LE).contains(elf::PF_X));
        let segment =
            code.find(|segment| offset < segment.p_offset.get(LE).saturating_add(segment.p_filesz.get(LE)))?;
        Some(
            mapped_at.wrapping_sub(offset).wrapping_add(segment.p_offset.get(LE)).wrapping_sub(segment.p_vaddr.get(LE)),
        )
    }

    pub(crate) fn offset_of(&self, address: u64) -> io::Result<u64> {
        let offset = self.segments(elf::PT_LOAD).find_map(|segment| {
            let within = address.checked_sub(segment.p_vaddr.get(LE)).filter(|at| *at < segment.p_filesz.get(LE))?;
            segment.p_offset.get(LE).checked_add(within)
        });
        offset.ok_or_else(|| damaged("an address lies outside the file"))
    }

    /// The same for an address that the dynamic loader may have moved.
    pub(crate) fn offset_of_loaded(&self, address: u64) -> io::Result<u64> {
        self.offset_of(address).or_else(|_| self.offset_of(address.wrapping_sub(self.source.loaded_at())))
    }

    pub(crate) fn read_address(&self, address: u64, length: u64) -> io::Result<Vec<u8>> {
        self.read(self.offset_of(address)?, length)
    }

    /// In hexadecimal.
    pub fn build_id(&self) -> Option<String> {
        let in_notes = |offset, size: u64, align| {
            let bytes = self.read(offset, size.min(BLOCK)).ok()?;
            let mut notes = NoteIterator::<FileHeader64<LE>>::new(LE, align, &bytes).ok()?.map_while(Result::ok);
            let id = notes.find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID)?;
            Some(hex::encode(id.desc()))
        };
        let mut segments = self.segments(elf::PT_NOTE).take(16);
        segments.find_map(|at| in_notes(at.p_offset.get(LE), at.p_filesz.get(LE), at.p_align.get(LE))).or_else(|| {
            let at = self.section(".note.gnu.build-id")?;
            in_notes(at.sh_offset.get(LE), at.sh_size.get(LE), at.sh_addralign.get(LE))
        })
    }

    /// Empty where they cannot be read, as in a library that exists only in memory.
    pub(crate) fn sections(&self) -> &[Section] {
        let load = || {
            let headers = self.array::<Section>(self.header.e_shoff(LE), self.header.e_shnum(LE).into()).ok()?;
            let names = headers.get(usize::from(self.header.e_shstrndx(LE).0))?;
            let names = self.read(names.sh_offset.get(LE), names.sh_size.get(LE)).ok()?;
            Some((headers, names))
        };
        &self.sections.get_or_init(|| load().unwrap_or_default()).0
    }

    pub(crate) fn section(&self, name: &str) -> Option<&Section> {
        self.sections().iter().filter(|section| section.sh_type.get(LE) != elf::SHT_NOBITS).find(|section| {
            let rest = self.sections.get().and_then(|(_, names)| names.get(section.sh_name.get(LE) as usize..));
            rest.and_then(|rest| rest.strip_prefix(name.as_bytes())).is_some_and(|after| after.first() == Some(&0))
        })
    }

    pub(crate) fn read_uncached(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        self.source.read_at(offset, length)
    }

    /// `None` for a section that is not compressed.
    pub(crate) fn unpacked_size(&self, section: &Section) -> Option<u64> {
        let header = || self.array::<CompressionHeader64<LE>>(section.sh_offset.get(LE), 1).ok()?.pop();
        section
            .sh_flags
            .get(LE)
            .contains(elf::SHF_COMPRESSED)
            .then(|| header().map_or(0, |header| header.ch_size.get(LE)))
    }

    /// A section's contents, unpacked.
    pub(crate) fn contents(&self, section: &Section) -> io::Result<Vec<u8>> {
        let fitting = |size: u64| match size {
            ..=MAX_SECTION => Ok(size as usize),
            _ => Err(damaged(format!("a section is larger than {} MiB", MAX_SECTION >> 20))),
        };
        let stored = self.source.read_at(section.sh_offset.get(LE), fitting(section.sh_size.get(LE))?)?;
        if !section.sh_flags.get(LE).contains(elf::SHF_COMPRESSED) {
            return Ok(stored);
        }
        let (header, packed) =
            pod::from_bytes::<CompressionHeader64<LE>>(&stored).map_err(|()| damaged("a section is cut short"))?;
        let size = fitting(header.ch_size.get(LE))?;
        if header.ch_type.get(LE) == elf::ELFCOMPRESS_ZSTD {
            return zstd::bulk::decompress(packed, size);
        }
        let mut unpacked = vec![0; size];
        match zlib_rs::decompress_slice(&mut unpacked, packed, zlib_rs::InflateConfig::default()) {
            (_, zlib_rs::ReturnCode::Ok) => Ok(unpacked),
            _ => Err(damaged("a section does not unpack")),
        }
    }

    pub(crate) fn crc32(&self) -> io::Result<u32> {
        let mut sum = crc32fast::Hasher::new();
        for offset in (0..1 << 34).step_by(1 << 20) {
            match self.source.read_at(offset, 1 << 20)? {
                piece if piece.is_empty() => break,
                piece => sum.update(&piece),
            }
        }
        Ok(sum.finalize())
    }
}

//! Debug sections that are read a page at a time.
//!
//! A large C++ program has gigabytes of them, of which a few stacks need a few megabytes. The reader may share the
//! job's memory limit, so it must not load the rest.

use crate::elf::Elf;
use gimli::{Error, LittleEndian, ReaderOffsetId, Result};
use object::LittleEndian as LE;
use std::borrow::Cow;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::{fmt, io};

const PAGE_BITS: u32 = 13;
/// The most that is held of one module's debug information.
pub const MAX_BYTES: u64 = 256 << 20;

/// What all of a module's sections share.
#[derive(Default)]
pub struct Account {
    spent: Cell<u64>,
    /// gimli's errors cannot carry the cause.
    pub failure: RefCell<Option<io::Error>>,
}

impl Account {
    fn load(&self, length: u64, read: impl FnOnce() -> io::Result<Vec<u8>>) -> Option<Vec<u8>> {
        self.spent.set(self.spent.get().saturating_add(length));
        let too_much =
            || io::Error::other(format!("it would take more than {} MiB of debug information", MAX_BYTES >> 20));
        let read = if self.spent.get() > MAX_BYTES { Err(too_much()) } else { read() };
        read.map_err(|error| self.failure.replace(Some(error))).ok()
    }
}

pub struct Paged<'a> {
    file: &'a Elf,
    account: &'a Account,
    offset: u64,
    length: usize,
    /// A compressed section is one page.
    page_bits: u32,
    pages: Vec<OnceCell<Vec<u8>>>,
}

impl<'a> Paged<'a> {
    /// Empty if the file has no such section.
    pub fn new(file: &'a Elf, name: &str, account: &'a Account) -> Self {
        const LARGEST: u64 = 16 << 30;
        let mut paged = Self { file, account, offset: 0, length: 0, page_bits: PAGE_BITS, pages: Vec::new() };
        let Some(section) = file.section(name) else { return paged };
        if let Some(size) = file.unpacked_size(section) {
            let whole = account.load(size, || file.contents(section)).unwrap_or_default();
            return Self { length: whole.len(), page_bits: usize::BITS - 1, pages: vec![whole.into()], ..paged };
        }
        (paged.offset, paged.length) = (section.sh_offset.get(LE), section.sh_size.get(LE).min(LARGEST) as usize);
        paged.pages.resize(paged.length.div_ceil(1 << PAGE_BITS), OnceCell::new());
        paged
    }

    /// From `at` to the end of its page. It is not empty.
    fn bytes_from(&self, at: usize) -> Option<&[u8]> {
        let number = at >> self.page_bits;
        let start = number << self.page_bits;
        let page = self.pages.get(number)?.get_or_init(|| {
            let read = || self.file.read_uncached(self.offset.saturating_add(start as u64), 1 << PAGE_BITS);
            self.account.load(1 << PAGE_BITS, read).unwrap_or_default()
        });
        page.get(at - start..).filter(|rest| !rest.is_empty())
    }

    /// Changes what later reads see, and not the file.
    pub fn overwrite(&mut self, changes: &BTreeMap<usize, u8>) {
        for (&at, &byte) in changes {
            let within = at - (at >> self.page_bits << self.page_bits);
            if self.bytes_from(at).is_some()
                && let Some(page) = self.pages[at >> self.page_bits].get_mut()
            {
                page[within] = byte;
            }
        }
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader { section: self, start: 0, end: self.length }
    }
}

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    section: &'a Paged<'a>,
    start: usize,
    end: usize,
}

impl fmt::Debug for Reader<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.start..self.end).fmt(out)
    }
}

impl Reader<'_> {
    fn ended(&self) -> Error {
        Error::UnexpectedEof(ReaderOffsetId(self.start as u64))
    }

    /// The next bytes that lie together.
    fn piece(&self) -> Result<&[u8]> {
        let rest = self.section.bytes_from(self.start).filter(|_| self.start < self.end).ok_or_else(|| self.ended())?;
        Ok(&rest[..rest.len().min(self.end - self.start)])
    }
}

impl gimli::Reader for Reader<'_> {
    type Endian = LittleEndian;
    type Offset = usize;

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    fn len(&self) -> usize {
        self.end - self.start
    }

    fn empty(&mut self) {
        self.end = self.start;
    }

    fn truncate(&mut self, length: usize) -> Result<()> {
        *self = self.split(length)?;
        Ok(())
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.start.saturating_sub(base.start)
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.start as u64)
    }

    fn lookup_offset_id(&self, _: ReaderOffsetId) -> Option<usize> {
        None
    }

    fn find(&self, byte: u8) -> Result<usize> {
        let mut ahead = *self;
        loop {
            let piece = ahead.piece()?;
            match piece.iter().position(|&other| other == byte) {
                Some(at) => return Ok(ahead.start + at - self.start),
                None => ahead.start += piece.len(),
            }
        }
    }

    fn skip(&mut self, length: usize) -> Result<()> {
        self.split(length).map(drop)
    }

    fn split(&mut self, length: usize) -> Result<Self> {
        if length > self.len() {
            return Err(self.ended());
        }
        self.start += length;
        Ok(Self { start: self.start - length, end: self.start, ..*self })
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        let (mut ahead, mut bytes) = (*self, Vec::new());
        while ahead.start < ahead.end {
            bytes.extend_from_slice(ahead.piece()?);
            ahead.start = self.start + bytes.len();
        }
        Ok(bytes.into())
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        String::from_utf8(self.to_slice()?.into_owned()).map(Cow::Owned).map_err(|_| Error::BadUtf8)
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        Ok(String::from_utf8_lossy(&self.to_slice()?).into_owned().into())
    }

    #[inline]
    fn read_slice(&mut self, mut into: &mut [u8]) -> Result<()> {
        while !into.is_empty() {
            let piece = self.piece()?;
            let (part, rest) = into.split_at_mut(piece.len().min(into.len()));
            part.copy_from_slice(&piece[..part.len()]);
            (self.start, into) = (self.start + part.len(), rest);
        }
        Ok(())
    }

    #[inline]
    fn read_u8(&mut self) -> Result<u8> {
        let byte = self.piece()?[0];
        self.start += 1;
        Ok(byte)
    }
}

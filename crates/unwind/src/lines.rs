//! Source lines and inlined calls, from DWARF.

use crate::demangle::readable;
use crate::elf::{Elf, damaged};
use gimli::{DwarfSections, EndianSlice, LittleEndian, SectionId};
use std::io;

/// How many calls may be inlined at one address.
const MAX_INLINED: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceFrame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// For each address, the calls that were inlined there and then the function that holds them.
pub fn source_frames(file: &Elf, supplement: Option<&Elf>, addresses: &[u64]) -> io::Result<Vec<Vec<SourceFrame>>> {
    let (sections, supplement) = (load(file)?, supplement.map(load).transpose()?);
    let dwarf = sections.borrow_with_sup(supplement.as_ref(), |bytes| EndianSlice::new(bytes, LittleEndian));
    let context = addr2line::Context::from_dwarf(dwarf).map_err(damaged)?;
    let at = |address| {
        let mut frames = context.find_frames(address).skip_all_loads().ok()?;
        let frames = std::iter::from_fn(|| frames.next().ok()?).take(MAX_INLINED).map(|frame| SourceFrame {
            function: frame.function.and_then(|function| Some(readable(&function.raw_name().ok()?))),
            file: frame.location.as_ref().and_then(|location| location.file.map(String::from)),
            line: frame.location.and_then(|location| location.line).filter(|line| *line != 0),
        });
        Some(frames.collect())
    };
    Ok(addresses.iter().map(|&address| at(address).unwrap_or_default()).collect())
}

impl Elf {
    /// The stored size of its main debug section, or zero.
    pub fn dwarf_size(&self) -> u64 {
        self.section(SectionId::DebugInfo.name()).map_or(0, |section| section.sh_size.get(object::LittleEndian))
    }
}

fn load(file: &Elf) -> io::Result<DwarfSections<Vec<u8>>> {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
    DwarfSections::load(|id| match (id, file.section(id.name())) {
        (DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes, _) | (_, None) => {
            Ok(Vec::new())
        }
        (_, Some(section)) => file.contents(section),
    })
}

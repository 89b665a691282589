//! Source lines and inlined calls, from DWARF.

use crate::demangle::readable;
use crate::elf::{Elf, damaged};
use crate::paged::{Account, Paged};
use gimli::{DebugAranges, DebugInfo, DwLang, DwarfSections, Reader, SectionId};
use std::collections::BTreeMap;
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
    let account = Account::default();
    let mut units = Paged::new(file, SectionId::DebugInfo.name(), &account);
    let hidden = needless_units(&Paged::new(file, SectionId::DebugAranges.name(), &account), &units, addresses);
    units.overwrite(&hidden);
    let sections = load(file, Some(units), &account);
    let supplement = supplement.map(|file| load(file, None, &account));
    let context = addr2line::Context::from_dwarf(sections.borrow_with_sup(supplement.as_ref(), Paged::reader));
    let found =
        context.map(|context| addresses.iter().map(|&address| at(&context, address).unwrap_or_default()).collect());
    account.failure.take().map_or(found.map_err(damaged), Err)
}

fn at(context: &addr2line::Context<impl Reader>, address: u64) -> Option<Vec<SourceFrame>> {
    let mut frames = context.find_frames(address).skip_all_loads().ok()?;
    let frames = std::iter::from_fn(|| frames.next().ok()?).take(MAX_INLINED).map(|frame| SourceFrame {
        function: frame.function.and_then(|function| Some(name(&function.raw_name().ok()?, function.language))),
        file: frame.location.as_ref().and_then(|location| location.file.map(String::from)),
        line: frame.location.and_then(|location| location.line).filter(|line| *line != 0),
    });
    Some(frames.collect())
}

fn name(symbol: &str, language: Option<DwLang>) -> String {
    let is_fortran =
        language.and_then(|language| language.static_string()).is_some_and(|name| name.contains("Fortran"));
    let name = readable(symbol);
    name.strip_suffix('_')
        .filter(|_| is_fortran && !symbol.contains("_MOD_"))
        .map_or_else(|| name.clone(), String::from)
}

impl Elf {
    /// The stored size of its main debug section, or zero.
    pub fn dwarf_size(&self) -> u64 {
        self.section(SectionId::DebugInfo.name()).map_or(0, |section| section.sh_size.get(object::LittleEndian))
    }
}

fn load<'a>(file: &'a Elf, mut units: Option<Paged<'a>>, account: &'a Account) -> DwarfSections<Paged<'a>> {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
    let Ok(sections) = DwarfSections::load(|id| {
        let unused = matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes);
        let loaded = units.take_if(|_| id == SectionId::DebugInfo);
        Ok::<_, std::convert::Infallible>(
            loaded.unwrap_or_else(|| Paged::new(file, if unused { "unused" } else { id.name() }, account)),
        )
    });
    sections
}

/// addr2line parses the start of every unit before it answers, unless that is a unit of types. These changes to the
/// headers make it take for such the units that the address index shows to hold none of `addresses`.
fn needless_units(index: &Paged<'_>, units: &Paged<'_>, addresses: &[u64]) -> BTreeMap<usize, u8> {
    // Version 5, a unit of types, addresses of eight bytes.
    const TYPE_UNIT: [u8; 4] = [5, 0, 2, 8];
    const ROOM_FOR_ITS_HEADER: usize = 32;
    let mut addresses = addresses.to_vec();
    addresses.sort_unstable();
    let (mut sets, mut needed) = (DebugAranges::from(index.reader()).headers(), BTreeMap::new());
    while let Ok(Some(set)) = sets.next() {
        let (mut ranges, wanted) = (set.entries(), needed.entry(set.debug_info_offset()).or_insert(false));
        while let Ok(Some(entry)) = ranges.next() {
            let range = entry.range();
            *wanted |=
                addresses.get(addresses.partition_point(|&at| at < range.begin)).is_some_and(|&at| at < range.end);
        }
    }
    let can_hide = |unit: &gimli::DebugInfoOffset| {
        let header = DebugInfo::from(units.reader()).header_from_offset(*unit);
        header.is_ok_and(|header| {
            header.format() == gimli::Format::Dwarf32 && header.unit_length() >= ROOM_FOR_ITS_HEADER
        })
    };
    let needless = needed.into_iter().filter(|(_, wanted)| !wanted).map(|(unit, _)| unit).filter(can_hide);
    needless.flat_map(|unit| (unit.0 + 4..).zip(TYPE_UNIT)).collect()
}

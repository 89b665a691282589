//! Names from symbol tables. A table is streamed once for all addresses, and only the names that hit are read.

use crate::demangle::readable;
use crate::elf::Elf;
use object::LittleEndian as LE;
use object::elf::{self, Dyn64, Sym64};
use std::io::{self, Write};

const SYMBOLS_PER_READ: u64 = 8192;
/// How many of one address's names are compared.
const MAX_ALIASES: usize = 12;
const MAX_NAME_BYTES: u64 = 8 << 10;
const MAX_MINI_DEBUG_INFO: usize = 64 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Lookup {
    pub address: u64,
    /// Matches a symbol that has no size.
    pub function_start: Option<u64>,
}

struct Table {
    offset: u64,
    count: u64,
    strings: u64,
}

/// The readable name of the function or variable at each address.
pub fn names(file: &Elf, debug_file: Option<&Elf>, lookups: &[Lookup]) -> Vec<Option<String>> {
    let mut names = vec![None; lookups.len()];
    let mut search = |file: &Elf, table: Option<Table>| {
        if let Some(table) = table {
            search(file, &table, lookups, &mut names);
        }
        names.iter().all(Option::is_some)
    };
    let _ = search(file, in_section(file, elf::SHT_SYMTAB))
        || debug_file.is_some_and(|file| search(file, in_section(file, elf::SHT_SYMTAB)))
        || search(file, in_section(file, elf::SHT_DYNSYM).or_else(|| in_dynamic_segment(file)))
        || mini_debug_info(file).is_some_and(|file| search(&file, in_section(&file, elf::SHT_SYMTAB)));
    names
}

fn in_section(file: &Elf, kind: elf::SectionType) -> Option<Table> {
    let symbols = file.sections().iter().find(|section| section.sh_type.get(LE) == kind)?;
    Some(Table {
        offset: symbols.sh_offset.get(LE),
        count: symbols.sh_size.get(LE) / size_of::<Sym64<LE>>() as u64,
        strings: file.sections().get(symbols.sh_link.get(LE) as usize)?.sh_offset.get(LE),
    })
}

/// For a file without section headers, which are never loaded into memory.
fn in_dynamic_segment(file: &Elf) -> Option<Table> {
    let segment = file.segments(elf::PT_DYNAMIC).next()?;
    let count = segment.p_filesz.get(LE) / size_of::<Dyn64<LE>>() as u64;
    let entries = file.array::<Dyn64<LE>>(segment.p_offset.get(LE), count).ok()?;
    let offset =
        |tag| file.offset_of_loaded(entries.iter().find(|entry| entry.d_tag.get(LE) == tag)?.d_val.get(LE)).ok();
    let (offset, strings) = (offset(elf::DT_SYMTAB)?, offset(elf::DT_STRTAB)?);
    // Linkers put the names after the symbols.
    Some(Table { offset, count: strings.checked_sub(offset)? / size_of::<Sym64<LE>>() as u64, strings })
}

/// The packed symbol table that Fedora and its kin leave in a stripped file.
fn mini_debug_info(file: &Elf) -> Option<Elf> {
    struct Bounded(Vec<u8>);
    impl Write for Bounded {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.write(&bytes[..bytes.len().min(MAX_MINI_DEBUG_INFO - self.0.len())])
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let packed = file.contents(file.section(".gnu_debugdata")?).ok()?;
    let mut unpacked = Bounded(Vec::new());
    lzma_rs::xz_decompress(&mut &*packed, &mut unpacked).ok()?;
    Elf::open(Box::new(unpacked.0)).ok()
}

/// Fills in the `names` that are missing.
fn search(file: &Elf, table: &Table, lookups: &[Lookup], names: &mut [Option<String>]) {
    let mut wanted: Vec<usize> = (0..lookups.len()).filter(|&index| names[index].is_none()).collect();
    wanted.sort_unstable_by_key(|&index| lookups[index].address);
    let addresses: Vec<u64> = wanted.iter().map(|&index| lookups[index].address).collect();
    // For each address, the start of the nearest symbol that holds it, and that symbol's aliases.
    let mut hits = vec![(0, Vec::new()); wanted.len()];
    for first in (0..table.count).step_by(SYMBOLS_PER_READ as usize) {
        let offset = table.offset.saturating_add(first * size_of::<Sym64<LE>>() as u64);
        let Ok(symbols) = file.array::<Sym64<LE>>(offset, SYMBOLS_PER_READ.min(table.count - first)) else { break };
        for symbol in symbols.iter().filter(|symbol| is_function_or_variable(symbol)) {
            let (start, size) = (symbol.st_value.get(LE), symbol.st_size.get(LE));
            for at in addresses.partition_point(|&address| address < start)..addresses.len() {
                if addresses[at] - start >= size && lookups[wanted[at]].function_start != Some(start) {
                    break;
                }
                let (nearest, aliases) = &mut hits[at];
                if start > *nearest {
                    *nearest = start;
                    aliases.clear();
                }
                if start == *nearest && aliases.len() < MAX_ALIASES {
                    aliases.push(symbol.st_name.get(LE));
                }
            }
        }
    }
    for (index, (_, aliases)) in wanted.into_iter().zip(hits) {
        let aliases = aliases.into_iter().filter_map(|name| string(file, table.strings.checked_add(name.into())?));
        // On Arm, `$x` and `$d` only mark where code and data begin.
        let aliases = aliases.filter(|name| !name.starts_with('$'));
        // `MPI_Recv` before `PMPI_Recv`, and `free` before `__libc_free`.
        let plainest = aliases.min_by_key(|name| (name.bytes().take_while(|&byte| byte == b'_').count(), name.len()));
        names[index] = plainest.map(|name| readable(&name));
    }
}

fn is_function_or_variable(symbol: &Sym64<LE>) -> bool {
    matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_OBJECT | elf::STT_NOTYPE)
        && symbol.st_shndx.get(LE) != elf::SHN_UNDEF
}

/// Without its version.
fn string(file: &Elf, offset: u64) -> Option<String> {
    [256, MAX_NAME_BYTES].into_iter().find_map(|length| {
        let bytes = file.read_up_to(offset, length).ok()?;
        let end = bytes.iter().position(|byte| matches!(byte, 0 | b'@')).filter(|end| *end > 0)?;
        Some(String::from_utf8_lossy(&bytes[..end]).into_owned())
    })
}

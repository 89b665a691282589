//! Points a loaded library's import of one function at another function.

use libc::{Elf64_Phdr, Elf64_Sym, c_int, c_void, dl_phdr_info};
use std::ffi::CStr;
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering};

const DT_PLTRELSZ: i64 = 2;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_RELA: i64 = 7;
const DT_RELASZ: i64 = 8;
const DT_JMPREL: i64 = 23;

/// `GLOB_DAT` and `JUMP_SLOT`: the relocations that fill a slot with a function's address.
#[cfg(target_arch = "x86_64")]
const SLOT_RELOCATIONS: [u32; 2] = [6, 7];
#[cfg(target_arch = "aarch64")]
const SLOT_RELOCATIONS: [u32; 2] = [1025, 1026];

#[repr(C)]
struct Dynamic {
    tag: i64,
    value: usize,
}

#[repr(C)]
struct Relocation {
    offset: usize,
    info: u64,
    addend: i64,
}

/// A library that stays loaded for as long as the step runs.
struct Library {
    base: usize,
    segments: &'static [Elf64_Phdr],
}

pub fn redirect(library: &[u8], function: &CStr, replacement: usize) -> Result<(), &'static str> {
    let library = Library::find(library).ok_or("no proctrack plugin is loaded")?;
    let slot = library.slot(function).ok_or("this proctrack plugin does not call kill()")?;
    library.store(slot, replacement)
}

impl Library {
    /// The first one whose path contains `part`.
    fn find(part: &[u8]) -> Option<Self> {
        type Search<'a> = (&'a [u8], Option<Library>);
        unsafe extern "C" fn visit(info: *mut dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
            // SAFETY: the loader passes a valid description with a C string for a name, and our own pointer back.
            let (info, path, (part, found)) =
                unsafe { (&*info, CStr::from_ptr((*info).dlpi_name), &mut *search.cast::<Search<'_>>()) };
            if path.to_bytes().windows(part.len()).any(|window| window == *part) {
                // SAFETY: the headers are mapped for as long as the library is.
                let segments = unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
                *found = Some(Library { base: info.dlpi_addr as usize, segments });
            }
            found.is_some().into()
        }
        let mut search: Search<'_> = (part, None);
        // SAFETY: `search` outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.1
    }

    fn segment(&self, kind: u32) -> Option<std::ops::Range<usize>> {
        let segment = self.segments.iter().find(|segment| segment.p_type == kind)?;
        let start = self.base + segment.p_vaddr as usize;
        Some(start..start + segment.p_memsz as usize)
    }

    fn dynamic(&self, tag: i64) -> Option<usize> {
        let range = self.segment(libc::PT_DYNAMIC)?;
        // SAFETY: the loader has mapped this segment, which is an array of these entries.
        let entries =
            unsafe { slice::from_raw_parts(range.start as *const Dynamic, range.len() / size_of::<Dynamic>()) };
        entries.iter().take_while(|entry| entry.tag != 0).find(|entry| entry.tag == tag).map(|entry| entry.value)
    }

    /// glibc turns these entries into addresses, unless the segment is read-only.
    fn table(&self, tag: i64) -> Option<usize> {
        self.dynamic(tag).map(|place| if place < self.base { self.base + place } else { place })
    }

    fn slot(&self, function: &CStr) -> Option<usize> {
        let (symbols, names) =
            (self.table(DT_SYMTAB)? as *const Elf64_Sym, self.table(DT_STRTAB)? as *const libc::c_char);
        let tables = [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)].into_iter().filter_map(|(table, size)| {
            let (start, length) =
                (self.table(table)? as *const Relocation, self.dynamic(size)? / size_of::<Relocation>());
            // SAFETY: the loader has just read the same table.
            Some(unsafe { slice::from_raw_parts(start, length) })
        });
        let found =
            tables.flatten().filter(|relocation| SLOT_RELOCATIONS.contains(&(relocation.info as u32))).find(|slot| {
                // SAFETY: the loader has resolved this symbol, so its index and its name are valid.
                function
                    == unsafe { CStr::from_ptr(names.add((*symbols.add((slot.info >> 32) as usize)).st_name as usize)) }
            });
        found.map(|relocation| self.base + relocation.offset)
    }

    fn store(&self, slot: usize, value: usize) -> Result<(), &'static str> {
        // SAFETY: it only reads a constant.
        let size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let page = |address: usize| address - address % size;
        // The loader rounds both ends of the read-only range down.
        let sealed =
            self.segment(libc::PT_GNU_RELRO).is_some_and(|range| (page(range.start)..page(range.end)).contains(&slot));
        // SAFETY: the page holds only the library's relocated data, and stays readable throughout.
        let protect = |access| !sealed || unsafe { libc::mprotect(page(slot) as *mut c_void, size, access) } == 0;
        if !protect(libc::PROT_READ | libc::PROT_WRITE) {
            return Err("its import table cannot be made writable");
        }
        // SAFETY: a slot is an aligned word, and is writable now.
        unsafe { AtomicUsize::from_ptr(slot as *mut usize) }.store(value, Ordering::SeqCst);
        protect(libc::PROT_READ);
        Ok(())
    }
}

//! Names, and then lines, one module at a time. Each result is sent at once, since the next may never come.

use super::modules::Loaded;
use super::walker::{Site, Walked};
use crate::message::{Analysed, gap_from};
use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::time::Duration;
use whyhung_snapshot::Frame;
use whyhung_unwind::{Elf, Lookup, SourceFrame};
use whyhung_worker::Sender;

/// How long one read may take once nothing waits for us but the report.
pub const PATIENCE: Duration = Duration::from_millis(1500);

/// What is wanted from one module.
#[derive(Default)]
struct Wanted {
    /// Each site's number, its address and its frame so far.
    sites: Vec<(usize, u64, Frame)>,
    /// Each mutex's process, its address there, and its address in the file.
    variables: Vec<(u32, u64, u64)>,
    debug_file: Option<(PathBuf, Elf)>,
}

pub struct Namer<'a> {
    modules: Vec<(Loaded, Wanted)>,
    sender: &'a Sender<Analysed>,
}

impl<'a> Namer<'a> {
    pub fn new(mut walked: Walked, mutexes: &BTreeSet<(u32, u64)>, sender: &'a Sender<Analysed>) -> Self {
        let mut wanted = BTreeMap::<usize, Wanted>::new();
        for (number, &site) in walked.sites.iter().enumerate() {
            if let Site::Code { module, address, .. } = site {
                wanted.entry(module).or_default().sites.push((number, address, site.frame(&walked.modules)));
            }
        }
        for &(pid, address) in mutexes {
            if let Some((module, in_file)) = variable_at(&mut walked, pid, address) {
                wanted.entry(module).or_default().variables.push((pid, address, in_file));
            }
        }
        let modules = walked.modules.loaded.into_iter().enumerate();
        Self { modules: modules.filter_map(|(index, loaded)| Some((loaded, wanted.remove(&index)?))).collect(), sender }
    }

    pub fn names(&mut self, now: impl Fn(&Loaded) -> bool) {
        for (loaded, wanted) in self.modules.iter_mut().filter(|(loaded, _)| now(loaded)) {
            let _ = catch_unwind(AssertUnwindSafe(|| name(loaded, wanted, self.sender)));
        }
    }

    /// The smallest modules go first: they are the user's own, and the deadline may not leave time for all.
    pub fn lines(&mut self) {
        let size = |(loaded, wanted): &(Loaded, Wanted)| with_dwarf(loaded, wanted).map(|(_, file)| file.dwarf_size());
        self.modules.sort_by_cached_key(size);
        for (loaded, wanted) in &self.modules {
            let found = catch_unwind(AssertUnwindSafe(|| locate(loaded, wanted)));
            match found.unwrap_or_else(|_| Err(std::io::Error::other("its debug information is damaged"))) {
                Ok(sites) if sites.is_empty() => {}
                Ok(sites) => self.sender.send(&Analysed::Sites(sites)),
                Err(error) => self.sender.send(&Analysed::Gap(gap_from(
                    None,
                    &format!("lines in {}", loaded.path.display()),
                    &error,
                ))),
            }
        }
    }
}

/// A global variable lies in its file's last mapping, or in the zeroed one right after it.
fn variable_at(walked: &mut Walked, pid: u32, address: u64) -> Option<(usize, u64)> {
    let space = walked.spaces.get(&pid)?;
    let mut before = space.maps.up_to(address).iter().rev();
    let file = before.clone().take(2).find(|mapping| mapping.file.inode != 0)?.file;
    let code = before.find(|mapping| mapping.file == file && mapping.executable)?;
    let module = walked.modules.of(space, code)?;
    let moved = walked.modules.loaded[module].module.as_ref()?.elf.moved_by(code.start, code.offset)?;
    Some((module, address.wrapping_sub(moved)))
}

fn name(loaded: &Loaded, wanted: &mut Wanted, sender: &Sender<Analysed>) {
    let Some(module) = &loaded.module else { return };
    if module.elf.dwarf_size() == 0 {
        wanted.debug_file =
            whyhung_unwind::find_debug_file(&module.elf, &loaded.path, &|path| loaded.open_beside(path));
    }
    let functions =
        wanted.sites.iter().map(|&(_, address, _)| Lookup { address, function_start: module.function_start(address) });
    let variables = wanted.variables.iter().map(|&(_, _, address)| Lookup { address, function_start: None });
    let lookups: Vec<_> = functions.chain(variables).collect();
    let mut names =
        whyhung_unwind::names(&module.elf, wanted.debug_file.as_ref().map(|(_, file)| file), &lookups).into_iter();
    for ((_, _, frame), name) in wanted.sites.iter_mut().zip(&mut names).filter(|(_, name)| name.is_some()) {
        (frame.function, frame.build_id) = (name, None);
    }
    sender
        .send(&Analysed::Sites(wanted.sites.iter().map(|(number, _, frame)| (*number, vec![frame.clone()])).collect()));
    for (&(pid, address, _), name) in wanted.variables.iter().zip(names) {
        name.into_iter().for_each(|name| sender.send(&Analysed::VariableName { pid, address, name }));
    }
}

fn with_dwarf<'a>(loaded: &'a Loaded, wanted: &'a Wanted) -> Option<(&'a PathBuf, &'a Elf)> {
    let apart = wanted.debug_file.as_ref().map(|(path, file)| (path, file));
    apart.or(Some((&loaded.path, &loaded.module.as_ref()?.elf))).filter(|(_, file)| file.dwarf_size() > 0)
}

fn locate(loaded: &Loaded, wanted: &Wanted) -> std::io::Result<Vec<(usize, Vec<Frame>)>> {
    let Some((path, file)) = with_dwarf(loaded, wanted).filter(|_| !wanted.sites.is_empty()) else {
        return Ok(Vec::new());
    };
    let supplement = whyhung_unwind::find_supplement(file, path, &|path| loaded.open_beside(path));
    let addresses: Vec<_> = wanted.sites.iter().map(|&(_, address, _)| address).collect();
    let found = whyhung_unwind::source_frames(file, supplement.as_ref(), &addresses)?;
    let located = wanted.sites.iter().zip(found).filter(|(_, calls)| !calls.is_empty());
    Ok(located.map(|((number, _, frame), calls)| (*number, frames(frame, calls))).collect())
}

fn frames(site: &Frame, mut calls: Vec<SourceFrame>) -> Vec<Frame> {
    // Debug information can claim any depth, and every stack that has this site would carry it.
    const MAX_INLINED: usize = 128;
    calls.drain(..calls.len().saturating_sub(MAX_INLINED));
    let outermost = calls.len() - 1;
    let frame = |(index, call): (usize, SourceFrame)| {
        // The symbol has the name that libraries are known by. Only Fortran's own is plainer in the debug information.
        let is_fortran = |symbol: &&String| *symbol == "MAIN__" || symbol.strip_suffix('_') == call.function.as_deref();
        let symbol = site
            .function
            .as_ref()
            .filter(|symbol| index == outermost && !(call.function.is_some() && is_fortran(symbol)));
        let function = symbol.cloned().or(call.function);
        let build_id = site.build_id.clone().filter(|_| function.is_none());
        Frame { function, build_id, file: call.file, line: call.line, inlined: index < outermost, ..site.clone() }
    };
    calls.into_iter().enumerate().map(frame).collect()
}

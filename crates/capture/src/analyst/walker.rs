//! Walks each thread's stack, and numbers the code addresses and the chains of them that it meets.

use super::modules::Modules;
use super::{Arrival, Space, prints};
use crate::look::FramePrint;
use crate::message::{Analysed, Image, ThreadImage, ThreadWalk, Walks, gap};
use crate::{Request, limits};
use std::collections::{BTreeMap, HashMap};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use whyhung_snapshot::{Frame, SIGNAL_FRAME, StackEnd, State};
use whyhung_unwind::{Code, MAX_FRAMES, Registers, Step, Target};
use whyhung_worker::Sender;

/// Memory beyond a stack's copy is read in blocks of this size.
const BLOCK: u64 = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Site {
    /// `address` is the one to look up, as the module's file has it.
    Code {
        module: usize,
        address: u64,
        exact: bool,
    },
    /// In a file that is not ELF or cannot be read, if in any.
    Unknown {
        module: Option<usize>,
    },
    Signal(Option<i32>),
}

/// What the walks leave for naming.
pub struct Walked {
    pub modules: Modules,
    pub sites: Vec<Site>,
    pub spaces: HashMap<u32, Arc<Space>>,
}

pub struct Walker<'a> {
    request: &'a Request,
    sampler: &'a UnixStream,
    sender: &'a Sender<Analysed>,
    walked: Walked,
    site_numbers: HashMap<Site, usize>,
    chain_numbers: HashMap<Vec<usize>, usize>,
    /// The sites and chains that the supervisor has not heard of.
    news: Walks,
    last: HashMap<u32, (ThreadWalk, usize)>,
    prints: BTreeMap<u32, Vec<FramePrint>>,
    /// The threads that have been walked, and whether each was running at some sample.
    was_running: HashMap<u32, bool>,
    /// By process: the last round in which it was running, and the hash of its globals then.
    globals: HashMap<u32, (u32, u64)>,
}

impl<'a> Walker<'a> {
    pub fn new(request: &'a Request, sampler: &'a UnixStream, sender: &'a Sender<Analysed>) -> Self {
        Self {
            request,
            sampler,
            sender,
            walked: Walked { modules: Modules::new(sender), sites: Vec::new(), spaces: HashMap::new() },
            site_numbers: HashMap::new(),
            chain_numbers: HashMap::new(),
            news: Walks::default(),
            last: HashMap::new(),
            was_running: HashMap::new(),
            globals: HashMap::new(),
            prints: request.earlier.as_ref().map(|look| look.prints.clone()).unwrap_or_default(),
        }
    }

    pub fn walk(&mut self, arrival: &Arrival) {
        self.walked.modules.handles.extend(arrival.files.iter().cloned());
        let Some(space) = &arrival.space else { return };
        self.walked.spaces.insert(arrival.image.pid, space.clone());
        let threads: Vec<_> =
            arrival.image.threads.iter().filter_map(|thread| self.walk_thread(arrival, space, thread)).collect();
        let (pid, round) = (arrival.image.pid, arrival.image.round);
        if threads.iter().any(|thread| thread.end == StackEnd::TooDeep) {
            let why = format!("only the innermost {MAX_FRAMES} frames of a stack are read");
            self.sender.send(&Analysed::Gap(gap(pid, "some frames", why)));
        }
        self.sender.send(&Analysed::Walks(Walks { pid, round, threads, ..std::mem::take(&mut self.news) }));
        self.compare_globals(arrival);
    }

    /// A loop whose counter is a global leaves every frame as it was.
    fn compare_globals(&mut self, arrival: &Arrival) {
        let Image { pid, round, ref threads, .. } = arrival.image;
        let is_wanted = self.request.samples > 1
            && threads.iter().any(|thread| thread.state == Some(State::Running))
            && self.globals.get(&pid).is_none_or(|&(last_round, _)| last_round < round);
        if is_wanted
            && let Some(now) = prints::of_globals(&arrival.subject())
            && self.globals.insert(pid, (round, now)).is_some_and(|(_, before)| before != now)
        {
            self.sender.send(&Analysed::GlobalsChanged { pid });
        }
    }

    fn walk_thread(&mut self, arrival: &Arrival, space: &Arc<Space>, thread: &ThreadImage) -> Option<ThreadWalk> {
        let tid = thread.tid;
        let in_place = || thread.entry.map(|at| Registers::blocked(at.sp, at.pc, at.call.map(|call| call.arguments)));
        let Some(registers) = thread.registers.as_deref().map(Registers::all).or_else(in_place) else {
            if thread.unmoved {
                return self.last.get(&tid).map(|&(walk, depth)| ThreadWalk { unchanged: Some(depth), ..walk });
            }
            self.last.remove(&tid);
            return None;
        };
        *self.was_running.entry(tid).or_default() |= thread.state == Some(State::Running);
        let mut view =
            View { arrival, space, thread, modules: &mut self.walked.modules, blocks: HashMap::new(), recent: None };
        let walk = whyhung_unwind::walk(registers, &mut view);
        if walk.lacked_register && self.request.kill.is_some() {
            let _ = nix::sys::socket::send(
                self.sampler.as_raw_fd(),
                &tid.to_ne_bytes(),
                nix::sys::socket::MsgFlags::MSG_DONTWAIT,
            );
        }
        let mut unchanged = None;
        if self.request.compares() {
            let now = prints::of(&walk.steps, &mut view);
            let same = |before: &Vec<FramePrint>| {
                before.iter().zip(&now).take_while(|(before, now)| before.matches(now)).count()
            };
            unchanged = self.prints.get(&tid).map(same);
            self.prints.insert(tid, now);
        }
        let sites: Vec<_> = walk.steps.iter().map(|step| view.site(step)).collect();
        let chain: Vec<_> = sites.into_iter().map(|site| self.number_of(site)).collect();
        let (next, depth) = (self.chain_numbers.len(), chain.len());
        let chain = *self.chain_numbers.entry(chain).or_insert_with_key(|chain| {
            self.news.new_chains.push(chain.clone());
            next
        });
        let walk = ThreadWalk { tid, chain, end: walk.end, unchanged };
        self.last.insert(tid, (walk, depth));
        Some(walk)
    }

    fn number_of(&mut self, site: Site) -> usize {
        *self.site_numbers.entry(site).or_insert_with(|| {
            self.news.new_sites.push(site.frame(&self.walked.modules));
            self.walked.sites.push(site);
            self.walked.sites.len() - 1
        })
    }

    pub fn finish(self) -> Walked {
        if self.request.keep_look {
            let mut prints: Vec<_> =
                self.prints.into_iter().filter(|(tid, _)| self.was_running.contains_key(tid)).collect();
            // A blocked thread has its own counters to show that it has not moved, so it is the first to go without.
            prints.sort_by_key(|(tid, _)| (!self.was_running[tid], !self.walked.spaces.contains_key(tid)));
            let mut frames = 0;
            prints.retain(|(_, of_thread)| {
                frames += of_thread.len();
                frames <= limits::PRINTED_FRAMES
            });
            self.sender.send(&Analysed::Prints(prints));
        }
        self.walked
    }
}

impl Site {
    /// Before any name is known.
    pub fn frame(self, modules: &Modules) -> Frame {
        let path = |module: usize| modules.loaded[module].path.to_string_lossy().into_owned();
        match self {
            Self::Signal(signal) => Frame { function: Some(SIGNAL_FRAME.into()), signal, ..Frame::default() },
            Self::Unknown { module } => Frame { module: module.map(path), ..Frame::default() },
            Self::Code { module, address, exact } => Frame {
                module: Some(path(module)),
                build_id: modules.loaded[module].build_id.clone(),
                offset: Some(address.wrapping_add(u64::from(!exact))),
                ..Frame::default()
            },
        }
    }
}

/// One thread's view of its process.
pub struct View<'a> {
    arrival: &'a Arrival,
    space: &'a Arc<Space>,
    thread: &'a ThreadImage,
    modules: &'a mut Modules,
    blocks: HashMap<u64, Vec<u8>>,
    /// The last mapping of code that was looked up: its addresses, its module, and how far it was moved.
    recent: Option<(std::ops::Range<u64>, usize, u64)>,
}

impl View<'_> {
    /// The bytes from `address` to the end of the copy or the block that holds it.
    ///
    /// Beyond the copy lie outer frames, which a thread that has run since is unlikely to have returned to.
    pub fn bytes_from(&mut self, address: u64) -> &[u8] {
        let (start, range) = &self.thread.stack;
        if let Some(rest) =
            address.checked_sub(*start).and_then(|at| self.arrival.stacks().get(range.clone())?.get(at as usize..))
            && rest.len() >= 8
        {
            return rest;
        }
        let Some(mapping) = self.space.maps.at(address).filter(|mapping| mapping.readable) else { return &[] };
        let start = (address - address % BLOCK).max(mapping.start);
        let read = || self.arrival.subject().read(self.thread, start, BLOCK as usize + 8).unwrap_or_default();
        self.blocks.entry(start).or_insert_with(read).get((address - start) as usize..).unwrap_or_default()
    }

    /// The module at `address`, and the address as its file has it.
    fn place(&mut self, address: u64) -> Result<(usize, u64), Option<Site>> {
        if let Some((_, module, moved)) = self.recent.as_ref().filter(|(range, ..)| range.contains(&address)) {
            return Ok((*module, address.wrapping_sub(*moved)));
        }
        let mapping = self.space.maps.at(address).filter(|mapping| mapping.executable).ok_or(None)?;
        let module = self.modules.of(self.space, mapping).ok_or(Some(Site::Unknown { module: None }))?;
        let offset = if mapping.file.inode == 0 { 0 } else { mapping.offset }.wrapping_add(address - mapping.start);
        let in_file = self.modules.loaded[module].module.as_ref().and_then(|module| module.elf.address_of(offset));
        let in_file = in_file.ok_or(Some(Site::Unknown { module: Some(module) }))?;
        self.recent = Some((mapping.start..mapping.end, module, address.wrapping_sub(in_file)));
        Ok((module, in_file))
    }

    fn site(&mut self, step: &Step) -> Site {
        if step.signal_trampoline {
            return Site::Signal(self.signal(step.registers.sp()));
        }
        match self.place(step.lookup_address()) {
            Ok((module, address)) => Site::Code { module, address, exact: step.exact },
            Err(site) => site.unwrap_or(Site::Unknown { module: None }),
        }
    }

    /// The kernel stores a signal's number only for a handler that asks for it, and leaves stale bytes otherwise. But
    /// it blocks the signal while any handler runs, and stores the mask from before.
    fn signal(&mut self, context: u64) -> Option<i32> {
        let (old_mask, info) = whyhung_unwind::SIGNAL_MASK_AND_INFO;
        let blocked = self.thread.blocked_signals.or_else(|| self.arrival.subject().blocked_signals(self.thread.tid));
        let newly_blocked = blocked.unwrap_or(0) & !self.word(context.checked_add(old_mask)?)?;
        if newly_blocked.is_power_of_two() {
            return Some(newly_blocked.trailing_zeros() as i32 + 1);
        }
        // The number, and then an error number of zero.
        let stored = self.word(context.checked_add(info)?).filter(|stored| (1..=64).contains(stored))?;
        (newly_blocked == 0 || newly_blocked >> (stored - 1) & 1 == 1).then_some(stored as i32)
    }
}

impl Target for View<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        self.bytes_from(address).first_chunk().copied().map(u64::from_le_bytes)
    }

    fn code(&mut self, address: u64) -> Code {
        match self.place(address) {
            Ok((module, address)) => self.modules.loaded[module]
                .module
                .clone()
                .map_or(Code::Opaque, |module| Code::InModule { module, address }),
            Err(Some(_)) => Code::Opaque,
            Err(None) => Code::None,
        }
    }
}

//! Turns chains of sites, Python's runs and the kernel's text into the snapshot's stacks, each distinct one once.

use crate::interleave::interleave;
use crate::limits::STORED_FRAMES;
use crate::look::FramePrint;
use crate::message::ThreadWalk;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use whyhung_snapshot::{Frame, FrameKind, StackEnd, StackId, Stacks, StacksBuilder};

#[derive(Clone)]
pub struct Built {
    pub id: StackId,
    /// Each frame's site and kind. Frames and sites are counted from the outermost.
    frames: Rc<[(usize, FrameKind)]>,
}

impl Built {
    pub fn frames_in_outermost(&self, sites: usize) -> u32 {
        self.frames.partition_point(|&(site, _)| site < sites) as u32
    }

    /// Where each frame returns to, outermost first, given the print of each site.
    pub fn return_addresses(&self, sites: &[FramePrint]) -> Vec<Option<u64>> {
        let mut outer_site = None;
        let address = |&(site, kind): &(usize, FrameKind)| {
            // A site's first frame is the machine's. Those after it were inlined.
            let is_machines = outer_site.replace(site) != Some(site) && kind == FrameKind::Native;
            Some(sites.get(site.checked_sub(1)?)?.pc).filter(|_| is_machines)
        };
        self.frames.iter().map(address).collect()
    }

    /// The place among all frames of the one that is `number` among Python's.
    pub fn python_frame(&self, number: usize) -> Option<u32> {
        (0..).zip(&*self.frames).filter(|(_, (_, kind))| *kind == FrameKind::Python).nth(number).map(|(place, _)| place)
    }
}

#[derive(Default)]
pub struct StackMaker {
    pub sites: Vec<Vec<Frame>>,
    pub chains: Vec<Vec<usize>>,
    pub builder: StacksBuilder,
    hasher: RandomState,
    /// By chain, whether it is complete, and a hash of the Python frames.
    user: HashMap<(Option<usize>, bool, u64), Built>,
    kernel: HashMap<String, StackId>,
    stored_frames: usize,
}

impl StackMaker {
    pub fn user_stack(&mut self, walk: Option<&ThreadWalk>, runs: &[Vec<Frame>]) -> Option<Built> {
        if walk.is_none() && runs.is_empty() {
            return None;
        }
        let (chain, complete) = (
            walk.map(|walk| walk.chain),
            walk.is_some_and(|walk| matches!(walk.end, StackEnd::Complete | StackEnd::Guessed)),
        );
        let key = (chain, complete, self.hasher.hash_one(runs));
        if self.is_full() {
            return self.user.get(&key).cloned();
        }
        let built = self.user.entry(key).or_insert_with(|| {
            let numbers =
                chain.and_then(|chain| self.chains.get(chain)).into_iter().flatten().take(whyhung_unwind::MAX_FRAMES);
            let sites: Vec<_> = numbers.filter_map(|&number| Some(self.sites.get(number)?.as_slice())).collect();
            let merged = interleave(&sites, complete, runs);
            self.stored_frames += merged.iter().map(Vec::len).sum::<usize>();
            Built {
                frames: merged
                    .iter()
                    .rev()
                    .enumerate()
                    .flat_map(|(site, frames)| frames.iter().rev().map(move |frame| (site, frame.kind)))
                    .collect(),
                id: self.builder.add(merged.into_iter().flatten().cloned()),
            }
        });
        Some(built.clone())
    }

    /// Whether no further stack is stored.
    pub fn is_full(&self) -> bool {
        self.stored_frames > STORED_FRAMES
    }

    /// From the lines of `stack`, such as `[<0>] nfs_wb_all+0x2c/0x110 [nfs]`, or the bare name in `wchan`.
    pub fn kernel_stack(&mut self, text: &str) -> StackId {
        if let Some(&id) = self.kernel.get(text) {
            return id;
        }
        let frame = |line: &str| {
            let mut words = line.split_ascii_whitespace().filter(|word| !word.starts_with("[<"));
            let function =
                words.next()?.split(['+', '.']).next().filter(|name| !name.starts_with("0x")).map(String::from);
            let module = words.next().map(|module| module.trim_matches(['[', ']']).to_owned());
            Some(Frame { function, module, kind: FrameKind::Kernel, ..Frame::default() })
        };
        let id = self.builder.add(text.lines().filter_map(frame));
        self.kernel.insert(text.to_owned(), id);
        id
    }

    pub fn finish(self) -> Stacks {
        self.builder.finish()
    }
}

//! Stacks merged from the outermost frame inwards.

use std::cmp::Reverse;
use std::collections::HashMap;
use whyhung_diagnose::words::count;
use whyhung_diagnose::{Frame, Group, Ranks, base_name};
use whyhung_snapshot::FrameKind;

/// Deeper branches are folded into their parent, which bounds the recursion.
const MAX_DEPTH: usize = 100;

/// A run of frames that its groups share, and where they part after it.
pub struct Branch<'a> {
    /// Outermost first.
    pub frames: Vec<&'a Frame>,
    pub groups: Vec<&'a Group>,
    pub children: Vec<Branch<'a>>,
}

type Path<'a> = (&'a Group, Vec<&'a Frame>);

/// The groups' frames from the outermost inwards: all of them, or only those of the program and the calls that it made.
pub fn path(group: &Group, internal: bool) -> Vec<&Frame> {
    group.frames.iter().rev().filter(|frame| internal || !frame.internal).collect()
}

pub fn identity(frame: &Frame) -> (&str, Option<&str>, Option<u32>, Option<u64>) {
    match &frame.call {
        Some(call) => (call, None, None, None),
        None => (&frame.function, frame.file.as_deref(), frame.line, frame.offset),
    }
}

/// Suspects come first, then the branches with the most threads.
pub fn build<'a>(groups: impl IntoIterator<Item = &'a Group>, internal: bool) -> Vec<Branch<'a>> {
    split(groups.into_iter().map(|group| (group, path(group, internal))).collect(), 0, 0)
}

fn split<'a>(paths: Vec<Path<'a>>, from: usize, depth: usize) -> Vec<Branch<'a>> {
    let (mut positions, mut sets) = (HashMap::new(), Vec::<Vec<Path>>::new());
    for path in paths {
        // Ranks make one tree. Other programs have a `main` of their own.
        let program = (depth == 0 && path.0.ranks.is_empty()).then_some(&path.0.process);
        let position = *positions.entry((program, path.1.get(from).map(|frame| identity(frame)))).or_insert(sets.len());
        sets.resize_with(sets.len().max(position + 1), Vec::new);
        sets[position].push(path);
    }
    let branch = |set: Vec<Path<'a>>| {
        let first = &set[0].1;
        let shared = |&at: &usize| {
            set.iter().all(|(_, frames)| frames.get(at).is_some_and(|frame| identity(frame) == identity(first[at])))
        };
        let end = from + (from..first.len()).take_while(shared).count();
        let (frames, groups) = (first[from..end].to_vec(), set.iter().map(|&(group, _)| group).collect());
        let goes_on = depth < MAX_DEPTH && set.iter().any(|(_, frames)| frames.len() > end);
        Branch { frames, groups, children: if goes_on { split(set, end, depth + 1) } else { Vec::new() } }
    };
    let mut branches: Vec<Branch> = sets.into_iter().map(branch).collect();
    branches.sort_by_cached_key(|branch| (!branch.is_suspect(), branch.is_idle(), Reverse(branch.threads())));
    branches
}

impl Branch<'_> {
    pub fn is_suspect(&self) -> bool {
        self.groups.iter().any(|group| group.suspect)
    }

    pub fn is_idle(&self) -> bool {
        self.groups.iter().all(|group| group.idle)
    }

    fn threads(&self) -> u64 {
        self.groups.iter().fold(0, |sum, group| group.threads.saturating_add(sum))
    }

    pub fn members(&self) -> String {
        members(&self.groups, false)
    }
}

/// `255 ranks: 0,2-255`, `8 threads of solver`.
pub fn members(groups: &[&Group], in_full: bool) -> String {
    let threads = groups.iter().fold(0u64, |sum, group| group.threads.saturating_add(sum));
    let ranks = Ranks::union(groups.iter().map(|group| &group.ranks));
    let listed = if in_full { ranks.to_string() } else { ranks.brief() };
    let Some(first) = groups.first().filter(|_| ranks.is_empty()) else {
        let ranked = format!("{}: {listed}", count(ranks.len(), "rank"));
        return if threads == ranks.len() { ranked } else { format!("{} in {ranked}", count(threads, "thread")) };
    };
    let one_program = !first.process.is_empty() && groups.iter().all(|group| group.process == first.process);
    let one_process = first.pids.len() == 1 && groups.iter().all(|group| group.pids == first.pids);
    let whose = match (one_program, one_process) {
        (true, true) => format!(" of {} ({})", first.process, first.pids[0]),
        (true, false) => format!(" of {}", first.process),
        (false, true) => format!(" of process {}", first.pids[0]),
        (false, false) => String::new(),
    };
    count(threads, "thread") + &whose
}

pub fn name(frame: &Frame) -> String {
    match (frame.function.as_str(), &frame.module, frame.offset) {
        ("??", Some(module), Some(offset)) => format!("{}+{offset:#x}", base_name(module)),
        (function, ..) => function.into(),
    }
}

/// `solver.c:9`, or else where the code is.
pub fn source(frame: &Frame) -> String {
    match (&frame.file, frame.line, &frame.module) {
        (Some(file), Some(line), _) => format!("{}:{line}", base_name(file)),
        (Some(file), None, _) => base_name(file).into(),
        _ if frame.kind == FrameKind::Kernel => "[kernel]".into(),
        (None, _, Some(module)) if frame.offset.is_none() && module.contains(".so") => base_name(module).into(),
        _ => String::new(),
    }
}

//! Makes a snapshot that is over a limit smaller, giving up its least useful parts first.

use super::Limit;
use crate::{Gap, Job, Sample, Snapshot, StackEnd, StackId, StacksBuilder, State};
use foldhash::HashMap;

/// It returns false if it found nothing to remove.
type Cut = fn(&mut Snapshot) -> bool;

const FILES: (&str, Cut) = ("open files", drop_files);
const COMMANDS: (&str, Cut) = ("command lines", drop_commands);
const SAMPLES: (&str, Cut) = ("older samples", halve_samples);
const FRAMES: (&str, Cut) = ("outer frames", halve_stacks);
const EVENTS: (&str, Cut) = ("some events and gaps", halve_events);
const THREADS: (&str, Cut) = ("some processes and threads", halve_threads);

/// Removes one part that counts against `limit`, and records that as a gap.
pub fn shed(snapshot: &mut Snapshot, limit: Limit) {
    let cuts: &[_] = match limit {
        Limit::Processes | Limit::Threads => &[THREADS],
        Limit::Samples => &[SAMPLES, THREADS],
        Limit::OpenFiles => &[FILES],
        Limit::Frames | Limit::Stacks | Limit::StackEntries => &[SAMPLES, FRAMES, THREADS],
        Limit::StackBytes => &[FRAMES, THREADS],
        Limit::Events => &[EVENTS],
        Limit::Bytes | Limit::OtherValues | Limit::StringBytes => &[FILES, COMMANDS, SAMPLES, FRAMES, THREADS, EVENTS],
    };
    let what = match cuts.iter().find(|(_, cut)| cut(snapshot)) {
        Some((what, _)) => what,
        None => drop_everything(snapshot),
    };
    let gap = Gap::new(what, format!("a snapshot may hold at most {limit}"));
    if !snapshot.gaps.contains(&gap) {
        snapshot.gaps.push(gap);
    }
}

fn drop_files(snapshot: &mut Snapshot) -> bool {
    let found = snapshot.processes.iter().any(|process| !process.files.is_empty());
    snapshot.processes.iter_mut().for_each(|process| process.files = Vec::new());
    found
}

fn drop_commands(snapshot: &mut Snapshot) -> bool {
    let found = snapshot.processes.iter().any(|process| !process.command.is_empty());
    snapshot.processes.iter_mut().for_each(|process| process.command = Vec::new());
    found
}

/// It leaves two, which is what it takes to tell moving from stuck.
fn halve_samples(snapshot: &mut Snapshot) -> bool {
    let mut found = false;
    let threads = snapshot.processes.iter_mut().flat_map(|process| &mut process.threads);
    for thread in threads.filter(|thread| thread.samples.len() > 2) {
        thread.samples.drain(..thread.samples.len() / 2);
        // It compares with a sample that is gone.
        thread.samples[0].unchanged_frames = None;
        found = true;
    }
    rebuild_stacks(snapshot, usize::MAX);
    found
}

fn halve_stacks(snapshot: &mut Snapshot) -> bool {
    const FEWEST_FRAMES: usize = 8;
    let threads = snapshot.processes.iter().flat_map(|process| &process.threads);
    let ids = threads.flat_map(|thread| &thread.samples).flat_map(|sample| [sample.stack, sample.kernel_stack]);
    let distinct: foldhash::HashSet<_> = ids.flatten().collect();
    let deepest = distinct.into_iter().map(|id| snapshot.stacks.frames(id).count()).max().unwrap_or(0);
    rebuild_stacks(snapshot, (deepest / 2).max(FEWEST_FRAMES));
    deepest > FEWEST_FRAMES
}

/// Keeps only the stacks that are in use, and of each the innermost `depth` frames.
fn rebuild_stacks(snapshot: &mut Snapshot, depth: usize) {
    let (old, mut builder) = (std::mem::take(&mut snapshot.stacks), StacksBuilder::default());
    let mut rebuilt: HashMap<StackId, (StackId, bool)> = HashMap::default();
    let mut rebuild = |id: StackId| {
        *rebuilt
            .entry(id)
            .or_insert_with(|| (builder.add(old.frames(id).take(depth).cloned()), old.frames(id).count() > depth))
    };
    let threads = snapshot.processes.iter_mut().flat_map(|process| &mut process.threads);
    for sample in threads.flat_map(|thread| &mut thread.samples) {
        sample.kernel_stack = sample.kernel_stack.map(|id| rebuild(id).0);
        if let Some((id, was_cut)) = sample.stack.map(&mut rebuild) {
            sample.stack = Some(id);
            if was_cut {
                (sample.stack_end, sample.unchanged_frames) = (StackEnd::TooDeep, None);
            }
        }
    }
    snapshot.stacks = builder.finish();
}

/// It leaves room for the gaps that shedding adds, or it would never end.
fn halve_events(snapshot: &mut Snapshot) -> bool {
    const KEPT: usize = 1000;
    fn keep_newer<T>(list: &mut Vec<T>) -> bool {
        let excess = list.len().saturating_sub(KEPT).div_ceil(2);
        list.drain(..excess);
        excess > 0
    }
    let Snapshot { ended, history, kernel_events, gaps, .. } = snapshot;
    [keep_newer(ended), keep_newer(history), keep_newer(kernel_events), keep_newer(gaps)].contains(&true)
}

/// Processes that are stuck in the kernel are the last to go.
fn halve_threads(snapshot: &mut Snapshot) -> bool {
    let is_stuck = |samples: &[Sample]| samples.last().is_some_and(|last| last.state == Some(State::Uninterruptible));
    let processes = &mut snapshot.processes;
    match &mut processes[..] {
        [] => return false,
        [only] if only.threads.len() > 1 => only.threads.truncate(only.threads.len() / 2),
        _ => {
            processes.sort_by_key(|process| !process.threads.iter().any(|thread| is_stuck(&thread.samples)));
            processes.truncate(processes.len() / 2);
        }
    }
    rebuild_stacks(snapshot, usize::MAX);
    // The diagnosis must not take a missing process for a dead one.
    let gap = Gap::new(Gap::OVERTAKEN, "it was too large to store");
    if !snapshot.gaps.contains(&gap) {
        snapshot.gaps.push(gap);
    }
    true
}

fn drop_everything(snapshot: &mut Snapshot) -> &'static str {
    let short = |name: &String| name.chars().take(256).collect::<String>();
    let Snapshot { job, node, origin, trigger, event, taken, .. } = std::mem::take(snapshot);
    let job = Job { id: job.id.as_ref().map(short), uid: job.uid, restart: job.restart, ..Job::default() };
    *snapshot = Snapshot { job, node: short(&node), origin, trigger, event, taken, ..Snapshot::default() };
    Gap::OVERTAKEN
}

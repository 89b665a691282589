//! What the snapshots say beside stacks: the job's facts, its nodes, memory, the kernel's log and the gaps.

use crate::Ranks;
use crate::report::{self, Node};
use crate::table::Interner;
use std::collections::{BTreeMap, HashSet};
use whyhung_snapshot::{Frame, FrameKind, Job, KernelEvent, Memory, Origin, Sample, Snapshot, State, Time, Trigger};

/// Per kind of event, and for gaps in all. A node in trouble repeats itself.
const MAX_EVENTS: usize = 256;
const MAX_GAPS: usize = 1000;

pub struct Event {
    pub event: KernelEvent,
    pub node: usize,
    /// It is about one of the threads in the snapshot.
    pub ours: bool,
    /// That thread may still be on a CPU in the kernel.
    pub in_kernel: bool,
}

#[derive(Default)]
pub struct Surroundings {
    pub trigger: Trigger,
    pub taken: Option<Time>,
    pub job: Job,
    pub pasted: bool,
    pub nodes: Vec<Node>,
    pub missing_nodes: Vec<String>,
    /// On some node the kill went on before every process had been read.
    pub overtaken: bool,
    /// The greatest size that a rank gives for its world, by step.
    pub world_sizes: BTreeMap<Option<String>, u32>,
    /// The node whose memory is in the worst state.
    pub memory: Option<(usize, Memory)>,
    pub oom_kills: Option<u64>,
    pub output_quiet_s: Option<u64>,
    pub events: Vec<Event>,
    pub gaps: Vec<report::Gap>,
    /// Reads of a process's memory that never returned.
    pub blocked_reads: Vec<String>,
    node_numbers: Interner<String>,
    gap_numbers: Interner<(String, String)>,
    event_counts: BTreeMap<u8, usize>,
    arrived: HashSet<(String, Option<String>)>,
}

impl Surroundings {
    /// Gives the node's position, or nothing if it has sent a snapshot for this job already.
    pub fn add(&mut self, snapshot: &Snapshot) -> Option<usize> {
        let pasted = snapshot.origin == Origin::Paste;
        if !pasted && !self.arrived.insert((snapshot.node.clone(), snapshot.job.id.clone())) {
            return None;
        }
        self.pasted = pasted && (self.pasted || self.nodes.is_empty());
        if self.nodes.is_empty() || self.job.nodes.is_empty() && !snapshot.job.nodes.is_empty() {
            self.job = snapshot.job.clone();
        }
        self.trigger = self.trigger.max(snapshot.trigger);
        self.taken = self.taken.into_iter().chain(snapshot.taken).min();
        self.output_quiet_s = self.output_quiet_s.into_iter().chain(snapshot.output_quiet_s).min();

        let node = self.node_numbers.number(snapshot.node.clone());
        if node == self.nodes.len() {
            self.nodes.push(Node { name: snapshot.node.clone(), ..Node::default() });
        }
        let live = snapshot.processes.iter().filter_map(|process| process.rank);
        let ranks = live.chain(snapshot.ended.iter().filter_map(|task| task.rank)).collect();
        self.nodes[node].ranks = Ranks::union([&self.nodes[node].ranks, &ranks]);
        for process in &snapshot.processes {
            if process.world_size > self.world_sizes.get(&process.step).copied() {
                self.world_sizes.insert(process.step.clone(), process.world_size.unwrap_or(0));
            }
        }
        snapshot.memory.iter().for_each(|memory| self.add_memory(node, memory));
        self.add_events(node, snapshot);
        self.add_gaps(snapshot);
        Some(node)
    }

    fn add_memory(&mut self, node: usize, memory: &Memory) {
        if !memory.shared {
            (self.nodes[node].peak_bytes, self.nodes[node].limit_bytes) = (memory.peak_bytes, memory.limit_bytes);
            self.oom_kills = self.oom_kills.into_iter().chain(memory.oom_kills).reduce(u64::saturating_add);
        }
        let distress = |memory: &Memory| {
            let used = memory.peak_bytes.or(memory.usage_bytes).unwrap_or(0);
            let permille = memory.limit_bytes.and_then(|limit| used.saturating_mul(1000).checked_div(limit));
            (!memory.shared, memory.oom_kills > Some(0), pressure_percent(memory).unwrap_or(0) / 10, permille, used)
        };
        if self.memory.as_ref().is_none_or(|(_, worst)| distress(memory) > distress(worst)) {
            self.memory = Some((node, memory.clone()));
        }
    }

    fn add_events(&mut self, node: usize, snapshot: &Snapshot) {
        if snapshot.kernel_events.is_empty() {
            return;
        }
        let threads = snapshot.processes.iter().flat_map(|process| &process.threads).map(|thread| thread.tid);
        let ours: HashSet<u32> = threads.chain(snapshot.ended.iter().filter_map(|task| task.pid)).collect();
        let in_kernel = running_in_kernel(snapshot);
        let mut kept = Vec::new();
        for event in snapshot.kernel_events.iter().rev() {
            let count = self.event_counts.entry(event.kind as u8).or_default();
            *count += 1;
            let ours = event.pid.is_some_and(|pid| ours.contains(&pid));
            if *count <= MAX_EVENTS {
                let in_kernel = event.pid.is_some_and(|pid| in_kernel.contains(&pid));
                kept.push(Event { event: event.clone(), node, ours, in_kernel });
            }
        }
        self.events.extend(kept.into_iter().rev());
    }

    fn add_gaps(&mut self, snapshot: &Snapshot) {
        for gap in &snapshot.gaps {
            self.overtaken |= gap.what == whyhung_snapshot::Gap::OVERTAKEN;
            if gap.blocked && !self.blocked_reads.contains(&gap.what) && self.blocked_reads.len() < 4 {
                self.blocked_reads.push(gap.what.clone());
            }
            let (what, why) = match self.gap_numbers.number((gap.what.clone(), gap.why.clone())) {
                ..MAX_GAPS => (gap.what.clone(), gap.why.clone()),
                _ => ("other things".into(), "there are too many to list".into()),
            };
            let number = self.gap_numbers.number((what.clone(), why.clone())).min(MAX_GAPS);
            if number == self.gaps.len() {
                let node = Some(snapshot.node.clone()).filter(|node| !node.is_empty());
                self.gaps.push(report::Gap { what, why, count: 0, node, pid: gap.pid });
            }
            self.gaps[number].count += 1;
        }
    }

    pub fn finish(&mut self) {
        let sent: HashSet<&str> = self.nodes.iter().map(|node| node.name.as_str()).collect();
        self.missing_nodes = self.job.nodes.iter().filter(|name| !sent.contains(name.as_str())).cloned().collect();
    }

    pub fn node_name(&self, node: usize) -> Option<&str> {
        Some(self.nodes[node].name.as_str()).filter(|name| !name.is_empty())
    }

    pub fn memory_summary(&self) -> report::Memory {
        let Some((node, memory)) = &self.memory else { return report::Memory::default() };
        report::Memory {
            node: self.node_name(*node).map(Into::into),
            usage_bytes: memory.usage_bytes,
            peak_bytes: memory.peak_bytes,
            limit_bytes: memory.limit_bytes,
            oom_kills: self.oom_kills,
            pressure_percent: pressure_percent(memory),
            breakdown: memory.breakdown.clone(),
            shared: memory.shared,
        }
    }
}

/// The running threads that no sample of this look found in user space.
fn running_in_kernel(snapshot: &Snapshot) -> HashSet<u32> {
    let is_native = |frame: &Frame| frame.kind == FrameKind::Native;
    let in_user_space = |sample: &Sample| {
        let is_unwound = sample.stack.is_some_and(|stack| snapshot.stacks.frames(stack).any(is_native));
        sample.at_ms >= 0 && is_unwound && !sample.in_kernel
    };
    let mut tids = HashSet::new();
    for process in &snapshot.processes {
        for thread in &process.threads {
            let runs = thread.samples.last().is_some_and(|last| last.state == Some(State::Running));
            // A process in its exit carries its stacks from an earlier look.
            if runs && (process.exiting || !thread.samples.iter().any(in_user_space)) {
                tids.insert(thread.tid);
            }
        }
    }
    tids
}

pub fn pressure_percent(memory: &Memory) -> Option<u32> {
    memory.pressure.map(|pressure| pressure.some_10s.round() as u32)
}

//! One node's snapshot, read as a whole: who waits for whom there.

use crate::activity::Activity;
use crate::cohort::{Situation, Traits};
use crate::knowledge::{Role, Roles, base_name};
use crate::process::{Lead, Viewed, sleeps_long};
use crate::table::Table;
use crate::thread::{Context, Pace, Seen};
use std::collections::{HashMap, HashSet};
use whyhung_snapshot::{FrameKind, Gap, Origin, Process, Snapshot, Wait};

/// How far up the process tree a launcher or a napping child is looked for.
const MAX_ANCESTORS: usize = 16;
/// A reader that sleeps for less than this is between two reads.
const NAP_MS: u64 = 10_000;

/// The table's number for the stack of every sample, in the snapshot's order.
pub fn add_stacks(snapshot: &Snapshot, table: &mut Table) -> Vec<usize> {
    let mut known = HashMap::new();
    let samples = snapshot.processes.iter().flat_map(|process| &process.threads).flat_map(|thread| &thread.samples);
    let numbers = samples.map(|sample| {
        let ids = [sample.kernel_stack, sample.stack];
        let frames = || ids.into_iter().flatten().flat_map(|id| snapshot.stacks.frames(id));
        *known.entry(ids).or_insert_with(|| table.add(frames()))
    });
    numbers.collect()
}

pub struct NodeView<'a> {
    table: &'a Table<'a>,
    pub processes: Vec<Viewed<'a>>,
    by_pid: HashMap<u32, usize>,
    /// Processes that nap, or wait for a child that does.
    napping: HashSet<u32>,
}

impl<'a> NodeView<'a> {
    pub fn new(snapshot: &'a Snapshot, mut stacks: &[usize], table: &'a Table<'a>) -> Self {
        let pasted = snapshot.origin == Origin::Paste;
        let unreadable = snapshot.gaps.iter().filter(|gap| gap.blocked && gap.what == Gap::MEMORY_AND_STACKS);
        let locked_memory = unreadable.filter_map(|gap| gap.pid).collect();
        let context = Context { table, pasted, locked_memory };
        let knowledge = table.knowledge;
        let (mut programs, mut thread_names) = (HashMap::new(), HashMap::new());
        let mut view = |process: &'a Process| {
            let names = [Some(process.name.as_str()), process.exe.as_deref().map(base_name)];
            let program = names
                .into_iter()
                .flatten()
                .map(|name| *programs.entry(name).or_insert_with(|| knowledge.program(name)));
            // Slurm keeps its extern step alive with a sleep.
            let placeholder = process.step.as_deref() == Some("extern") && process.name == "sleep";
            let program = program.fold(Roles::of(if placeholder { &[Role::Helper] } else { &[] }), Roles::and);
            let threads = process.threads.iter().filter_map(|thread| {
                let own = stacks.split_off(..thread.samples.len())?;
                let roles = *thread_names.entry(&thread.name).or_insert_with(|| knowledge.thread(&thread.name));
                Seen::new(process, thread, own, roles, &context)
            });
            Viewed::new(process, program, threads.collect(), table, pasted)
        };
        let processes: Vec<Viewed> = snapshot.processes.iter().map(&mut view).collect();
        let by_pid = processes.iter().enumerate().map(|(index, viewed)| (viewed.process.pid, index)).collect();
        let mut node = Self { table, processes, by_pid, napping: HashSet::new() };
        let naps = |seen: &Seen| matches!(seen.thread.wait, Some(Wait::Sleep { requested_ms: Some(..NAP_MS) }));
        let nappers = node.processes.iter().filter(|viewed| viewed.threads.iter().any(|seen| seen.main && naps(seen)));
        node.napping = nappers.flat_map(|viewed| node.lineage(viewed)).map(|viewed| viewed.process.pid).collect();
        node
    }

    pub fn find(&self, pid: u32) -> Option<&Viewed<'a>> {
        self.by_pid.get(&pid).map(|&index| &self.processes[index])
    }

    /// The process, its parent, and so on.
    fn lineage<'s>(&'s self, viewed: &'s Viewed<'a>) -> impl Iterator<Item = &'s Viewed<'a>> {
        std::iter::successors(Some(viewed), |viewed| self.find(viewed.process.parent?)).take(MAX_ANCESTORS)
    }

    /// The situation of a process as one of its threads shows it.
    pub fn situation(&self, viewed: &Viewed<'a>, lead: &Lead, pace: Pace) -> Situation {
        let (process, seen) = (viewed.process, &viewed.threads[lead.thread]);
        let reading = self.table.reading(seen.stack);
        let wait = seen.thread.wait.as_ref().map(Wait::object);
        let peers = match wait {
            Some(Wait::Pipe { peers, .. }) => &peers[..],
            Some(Wait::Socket { peer_pid: peer, .. } | Wait::FileLock { holder: peer, .. }) => peer.as_slice(),
            _ => &[],
        };
        let is_ancestor = |peer: &Viewed| self.lineage(viewed).any(|ancestor| ancestor.process.pid == peer.process.pid);
        // A launcher only passes its ranks' input and output on.
        let mut peers =
            peers.iter().filter_map(|&pid| self.find(pid)).filter(|peer| !(peer.is_bystander() && is_ancestor(peer)));
        let cause_is_in = |peer: &Viewed| {
            let theirs = peer.lead.as_ref().map_or(Activity::Compute, |lead| lead.activity);
            let waits_for_this = peer.process.pid == process.pid || theirs == Activity::Child && is_ancestor(peer);
            !waits_for_this
                && match lead.activity {
                    Activity::Stdin => true,
                    Activity::Socket => theirs != Activity::Socket,
                    Activity::PipeWrite => theirs >= Activity::Socket && theirs != Activity::PipeWrite,
                    _ => theirs == Activity::GpuSync,
                }
        };
        // The `tee` in `solver | tee log` waits for its input as a matter of course.
        let passive =
            matches!(lead.activity, Activity::Socket | Activity::Stdin | Activity::PipeWrite | Activity::FileLock)
                && peers.clone().any(cause_is_in);
        let traits = Traits {
            proved: lead.proved,
            doubtful: lead.doubtful,
            chained: peers.clone().next().is_some(),
            served: peers.clone().any(|peer| self.napping.contains(&peer.process.pid)),
            peer_moves_data: peers.any(|peer| peer.process.io_quiet_ms == Some(0)),
            measured: seen.measured,
            gives_up: seen.has_timeout() || process.may_have_timer,
            may_be_slow: lead.activity.call().is_some() && self.may_be_slow(viewed, seen),
            long_sleep: sleeps_long(seen),
            loader_worker: viewed.roles.and(reading.roles).has(Role::LoaderWorker),
            on_gpu: lead.activity.call().is_some() && self.exchanges_on_gpu(viewed, seen),
            off_the_loop: reading.is_off_the_loop(),
            running: lead.activity == Activity::Compute && seen.running,
            may_loop: self.may_loop(viewed, seen),
            exiting: process.exiting,
            daemon: process.daemon,
        };
        Situation {
            activity: if passive { Activity::Child } else { lead.activity },
            place: self.table.stack(seen.stack).place,
            pace,
            step: process.step.clone(),
            launched: self.lineage(viewed).skip(1).any(|ancestor| ancestor.roles.has(Role::Launcher)),
            ranked: process.rank.is_some(),
            name: process.name.clone(),
            mount: match wait {
                Some(Wait::File { mount: Some(mount), .. }) => Some(mount.point.clone()),
                _ => self.only_mount(process, lead.activity),
            },
            ending: process.ending,
            traits,
        }
    }

    /// Whether the program's globals changed, and neither another thread nor the call itself can have changed them.
    fn may_loop(&self, viewed: &Viewed, seen: &Seen) -> bool {
        let process = viewed.process;
        let library = || self.table.frame(seen.stack, |reading| reading.call)?.frame.module.as_ref();
        process.globals_changed
            && library().is_some_and(|library| Some(library) != process.exe.as_ref())
            && viewed.threads.iter().all(|other| other.thread.tid == seen.thread.tid || !other.ran_meanwhile())
    }

    /// Whether a call between ranks could be getting on in a way that nothing here measures.
    fn may_be_slow(&self, viewed: &Viewed, seen: &Seen) -> bool {
        const FABRICS: [&str; 4] = ["/dev/infiniband/", "/dev/cxi", "/dev/hfi1", "/dev/kgni"];
        let process = viewed.process;
        let on_fabric = process.files.iter().any(|file| FABRICS.iter().any(|device| file.path.starts_with(device)));
        // A reduction may run the program's own operator, for as long as that takes.
        let call = self.table.reading(seen.stack).call.unwrap_or(0);
        let calls_back = self.table.frames(seen.stack).take(call).any(|frame| frame.is_program());
        on_fabric || calls_back || seen.may_transfer() || process.io_quiet_ms == Some(0)
    }

    /// Where the wait names no file: the mount of the right kind, if all of the process's open files agree on it.
    fn only_mount(&self, process: &Process, activity: Activity) -> Option<String> {
        let role = match activity {
            Activity::Fuse => Role::Fuse,
            Activity::NetworkFs => Role::NetworkFs,
            _ => return None,
        };
        let mounts = process.files.iter().filter_map(|file| file.mount.as_ref());
        let mut mounts = mounts.filter(|mount| self.table.knowledge.filesystem(&mount.filesystem).roles.has(role));
        let first = mounts.next()?;
        mounts.all(|other| other == first).then(|| first.point.clone())
    }

    /// Python's frames do not name the backend of a collective. It is NCCL unless some thread shows another.
    pub fn exchanges_on_gpu(&self, viewed: &Viewed, seen: &Seen) -> bool {
        let roles = self.table.reading(seen.stack).roles;
        let on_cpu = |seen: &Seen| self.table.reading(seen.stack).roles.has(Role::Communication);
        let native =
            || self.table.frames(seen.stack).any(|f| f.meets(Roles::CALLS) && f.frame.kind == FrameKind::Native);
        roles.meets(Roles::of(&[Role::GpuCommunication, Role::Gpu])) || !viewed.threads.iter().any(on_cpu) && !native()
    }
}

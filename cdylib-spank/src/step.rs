//! The hooks that run in slurmstepd, in the order of a step's life.

use crate::link;
use crate::spank::{self, Spank, sys};
use crate::{gate, launch, options};
use std::ffi::CStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicU32, Ordering};
use whyhung_wire::{BATCH_STEP, Packet, kind};

/// The restart count is among them for a node that ran no prolog, since Slurm 22.05 tells a plugin 0.
const VARIABLES: [&CStr; 7] = [
    c"SLURM_JOB_NAME",
    c"SLURM_JOB_PARTITION",
    c"SLURM_SUBMIT_DIR",
    c"SLURM_OPEN_MODE",
    c"SLURM_PTY_PORT",
    c"SLURM_RESTART_COUNT",
    c"SLURM_UMASK",
];

static RUNNING_TASKS: AtomicU32 = AtomicU32::new(0);

/// Runs as root, in slurmstepd itself, before any task.
pub fn begin(spank: Spank) {
    let options = options::given();
    if !spank::in_slurmstepd() || options.contains(&("whyhung", b"off".to_vec())) {
        return;
    }
    let facts = options.iter().fold(facts(spank), |facts, (name, value)| facts.with_bytes(name, value));
    let (link, use_gate) = match launch::join_watcher(&facts) {
        Ok(Some((link, use_gate))) => (link.install(), use_gate),
        Ok(None) => return,
        Err(why) => return spank::log(&format!("this step is not watched: {why}")),
    };
    if use_gate {
        match gate::arm() {
            Ok(()) => link.tell(&Packet::new(kind::ARMED)),
            Err(why) => spank::log(&format!("using the timer, since the gate cannot arm: {why}")),
        }
    }
}

fn facts(spank: Spank) -> Packet {
    let groups: Vec<_> = spank.groups().iter().map(u32::to_string).collect();
    let mut facts = Packet::new(kind::STEP).with("daemon", std::process::id()).with("groups", groups.join(","));
    for (key, item) in [
        ("job", sys::S_JOB_ID),
        ("step", sys::S_JOB_STEPID),
        ("uid", sys::S_JOB_UID),
        ("gid", sys::S_JOB_GID),
        ("node_index", sys::S_JOB_NODEID),
        ("array", sys::S_JOB_ARRAY_ID),
        ("array_task", sys::S_JOB_ARRAY_TASK_ID),
    ] {
        if let Some(number) = spank.number(item) {
            facts = facts.with(key, number);
        }
    }
    let program = spank.program().unwrap_or_default();
    with_variables(facts, spank).with_bytes("program", program.rsplit(|&byte| byte == b'/').next().unwrap_or_default())
}

fn with_variables(packet: Packet, spank: Spank) -> Packet {
    let present = VARIABLES.iter().filter_map(|name| Some((name.to_string_lossy(), spank.variable(name)?)));
    present.fold(packet, |packet, (name, value)| packet.with_bytes(&name, &value))
}

pub fn task_started(spank: Spank) {
    if let (Some(link), Some(pid)) = (link::installed(), spank.number(sys::S_TASK_PID)) {
        RUNNING_TASKS.fetch_add(1, Ordering::SeqCst);
        link.tell(&Packet::new(kind::TASK).with("pid", pid));
    }
}

/// Runs in the task's own process, just before it executes. Only here are the output's real names and the
/// script's whole environment known.
pub fn in_task(spank: Spank) {
    let Some(link) = link::installed().filter(|_| spank.number(sys::S_JOB_STEPID) == Some(BATCH_STEP)) else { return };
    let [stdout, stderr] = [1, 2].map(|fd| std::fs::read_link(format!("/proc/self/fd/{fd}")).unwrap_or_default());
    let output = with_variables(Packet::new(kind::SCRIPT), spank).with_bytes("stdout", stdout.as_os_str().as_bytes());
    link.tell(&output.with_bytes("stderr", stderr.as_os_str().as_bytes()));
}

pub fn task_ended(spank: Spank) {
    let Some(link) = link::installed() else { return };
    let [pid, rank, status] =
        [sys::S_TASK_PID, sys::S_TASK_GLOBAL_ID, sys::S_TASK_EXIT_STATUS].map(|item| spank.number(item).unwrap_or(0));
    let ended = Packet::new(kind::ENDED).with("pid", pid).with("rank", rank).with("status", status);
    let last = RUNNING_TASKS.fetch_sub(1, Ordering::SeqCst) == 1;
    if last {
        // Slurm now kills whatever the tasks left behind, which is no sign of a hang.
        gate::disarm();
    }
    if last || status != 0 {
        // The step's cgroup, which counts OOM kills, is about to go.
        link.ask(ended.with("held", "").as_bytes());
    } else {
        link.tell(&ended);
    }
}

pub fn end(_: Spank) {
    let Some(link) = link::installed() else { return };
    gate::disarm();
    link.tell(&Packet::new(kind::BYE));
    if let Some(trouble) = link.trouble() {
        spank::log(trouble);
    }
}

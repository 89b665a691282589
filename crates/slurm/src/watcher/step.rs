//! One step of the job, as the watcher knows it.

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use std::fs;
use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use whyhung_snapshot::{EndedTask, Ending, Time};
use whyhung_wire::{BATCH_STEP, EXTERN_STEP, Packet};

/// Above any site's `KillWait`. A step that lives longer than this after a signal was not being killed.
const LONGEST_KILL: Duration = Duration::from_secs(600);

pub struct Step {
    pub socket: OwnedFd,
    /// As in its cgroup's name.
    pub name: String,
    pub daemon: u32,
    daemon_handle: Option<OwnedFd>,
    program: Option<String>,
    pub is_first_node: bool,
    pub running: u32,
    /// When its gate last fired.
    pub killed: Option<Instant>,
    pub said_bye: bool,
}

impl Step {
    pub fn new(socket: OwnedFd, facts: &Packet) -> Self {
        let name = match facts.get("step").unwrap_or_default() {
            BATCH_STEP => "batch".into(),
            EXTERN_STEP => "extern".into(),
            0xffff_fffa => "interactive".into(),
            number => number.to_string(),
        };
        let daemon: u32 = facts.get("daemon").unwrap_or_default();
        // SAFETY: the call takes no pointer.
        let handle = unsafe { libc::syscall(libc::SYS_pidfd_open, daemon, 0) };
        // SAFETY: the descriptor is new, and nothing else owns it.
        let daemon_handle = (handle >= 0).then(|| unsafe { OwnedFd::from_raw_fd(handle as RawFd) });
        let (program, is_first_node) = (facts.get("program"), facts.get("node_index") == Some(0));
        Self { socket, name, daemon, daemon_handle, program, is_first_node, running: 0, killed: None, said_bye: false }
    }

    pub fn is_batch(&self) -> bool {
        self.name == "batch"
    }

    pub fn is_extern(&self) -> bool {
        self.name == "extern"
    }

    pub fn was_killed(&self) -> bool {
        self.killed.is_some_and(|at| at.elapsed() < LONGEST_KILL)
    }

    pub fn ended_task(&self, packet: &Packet) -> EndedTask {
        EndedTask {
            pid: packet.get("pid"),
            name: self.program.clone(),
            step: Some(self.name.clone()),
            rank: packet.get("rank").filter(|_| !self.is_batch()),
            ending: packet.get("status").map_or(Ending::Unknown, Ending::from_wait_status),
            at_ms: Some(Time::now().0),
            daemon: false,
        }
    }

    pub fn dead_daemon(&self) -> EndedTask {
        EndedTask {
            pid: Some(self.daemon),
            name: Some("slurmstepd".into()),
            step: Some(self.name.clone()),
            rank: None,
            ending: self.daemon_status().map_or(Ending::Unknown, Ending::from_wait_status),
            at_ms: Some(Time::now().0),
            daemon: true,
        }
    }

    /// We are not its parent. `/proc` has the status until it is reaped, and from Linux 6.15 its handle has it after.
    fn daemon_status(&self) -> Option<i32> {
        if let Ok(stat) = procfs::process::Process::new(self.daemon as i32).and_then(|daemon| daemon.stat()) {
            return stat.exit_code.filter(|&status| status != 0);
        }
        // `struct pidfd_info` is 64 bytes that start with a mask of what is wanted and end with the status.
        const GET_INFO: u32 = 0xc040_ff0b;
        const EXIT: u64 = 1 << 3;
        let mut info = [EXIT, 0, 0, 0, 0, 0, 0, 0];
        // SAFETY: `info` has the size that the request's number states.
        let answered =
            unsafe { libc::ioctl(self.daemon_handle.as_ref()?.as_raw_fd(), GET_INFO as _, info.as_mut_ptr()) } == 0;
        (answered && info[0] & EXIT != 0).then_some((info[7] >> 32) as i32)
    }

    /// The threads of its slurmstepd that wait for a filesystem, each with a count that grows whenever it runs.
    pub fn blocked_threads(&self) -> Vec<(String, String)> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.daemon)).into_iter().flatten().flatten();
        let blocked = |thread: fs::DirEntry| {
            let read = |name| fs::read_to_string(thread.path().join(name)).ok();
            let status = read("status")?;
            // A wait for a FUSE server can be interruptible, yet no signal of Slurm's will end it.
            (status.contains("State:\tD") || read("wchan")? == "request_wait_answer").then_some(())?;
            let switches = status.lines().find(|line| line.starts_with("voluntary_ctxt_switches"))?;
            Some((thread.file_name().into_string().ok()?, switches.to_owned()))
        };
        threads.filter_map(blocked).collect()
    }
}

/// A joining step's socket and facts.
pub fn receive_handover(connection: &UnixStream) -> nix::Result<Option<(OwnedFd, Packet)>> {
    let (mut facts, mut control) = (vec![0; 128 << 10], nix::cmsg_space!(RawFd));
    let mut buffers = [IoSliceMut::new(&mut facts)];
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
    let message = recvmsg::<()>(connection.as_raw_fd(), &mut buffers, Some(&mut control), flags)?;
    let (length, Some(ControlMessageOwned::ScmRights(handles))) = (message.bytes, message.cmsgs()?.next()) else {
        return Ok(None);
    };
    facts.truncate(length);
    // SAFETY: the kernel has just made this descriptor for us.
    Ok(handles.first().map(|&socket| (unsafe { OwnedFd::from_raw_fd(socket) }, Packet::from_bytes(facts))))
}

//! Starts the program that reads the settings and hands this step to the job's watcher.

use crate::link::{Link, readable};
use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::ptr::null;
use std::time::Duration;
use whyhung_wire::{Hold, JOIN_COMMAND, Packet, Received, kind, monotonic_now};

/// The answer takes a few milliseconds, unless the node is overloaded or the program is on a dead mount.
const PATIENCE: Duration = Duration::from_secs(2);

/// The link and whether to use the gate, or `None` if the site's settings leave this step alone.
pub fn join_watcher(facts: &Packet) -> io::Result<Option<(Link, bool)>> {
    let program = program().ok_or_else(|| io::Error::other("cannot tell where the plugin is installed"))?;
    let (ours, theirs) = socket_pair()?;
    facts.send(ours.as_fd())?;
    start(&program, theirs)?;
    let failed = |what: &str| io::Error::other(format!("{} {what}", program.display()));
    readable(ours.as_fd(), monotonic_now() + PATIENCE);
    let answer = match Packet::receive(ours.as_fd()) {
        Received::Packet(answer) => answer,
        Received::Nothing => return Err(failed("did not answer in time")),
        Received::Closed => return Err(failed("is missing or cannot run")),
    };
    let (kind::ON, Some(hold), Some(max_hold)) = (answer.kind(), answer.path("hold"), answer.get("max_hold_ms")) else {
        return answer.get::<String>("why").map_or(Ok(None), |why| Err(io::Error::other(why)));
    };
    let hold = Hold::map(&File::options().read(true).write(true).open(hold)?)?;
    Ok(Some((Link::new(ours, hold, Duration::from_millis(max_hold)), answer.has("gate"))))
}

/// `PREFIX/bin/whyhung`, for a plugin in `PREFIX/lib/whyhung/`.
fn program() -> Option<PathBuf> {
    let mut found = std::mem::MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: `dladdr` fills `found`, and on success its file name is a C string that lives as long as we do.
    let plugin = unsafe {
        (libc::dladdr(program as *const _, found.as_mut_ptr()) != 0)
            .then(|| CStr::from_ptr(found.assume_init().dli_fname))
    }?;
    let plugin = Path::new(OsStr::from_bytes(plugin.to_bytes())).canonicalize().ok()?;
    Some(plugin.ancestors().nth(3)?.join("bin/whyhung"))
}

fn socket_pair() -> io::Result<(OwnedFd, OwnedFd)> {
    let mut ends = [0; 2];
    // SAFETY: `ends` has room for both descriptors.
    if unsafe { libc::socketpair(libc::AF_UNIX, libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC, 0, ends.as_mut_ptr()) } != 0
    {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: both are open, and nothing else owns them.
    Ok(unsafe { (OwnedFd::from_raw_fd(ends[0]), OwnedFd::from_raw_fd(ends[1])) })
}

/// `posix_spawn` would make slurmstepd wait for as long as the `exec` takes. And the new process is made slurmstepd's
/// sibling, since slurmstepd sleeps for 100 ms whenever it reaps a child that is no task.
fn start(program: &Path, socket: OwnedFd) -> io::Result<()> {
    let (path, command) = (CString::new(program.as_os_str().as_bytes())?, CString::new(JOIN_COMMAND)?);
    let conf = std::env::var_os("SLURM_CONF").map(|path| [b"SLURM_CONF=".to_vec(), path.into_vec()].concat());
    let conf = conf.map(CString::new).transpose()?;
    let arguments = [path.as_ptr(), command.as_ptr(), null()];
    let environment = [conf.as_ref().map_or(null(), |conf| conf.as_ptr()), null()];
    // SAFETY: with no stack given this is a fork, and the new process makes only async-signal-safe calls.
    match unsafe { libc::syscall(libc::SYS_clone, libc::CLONE_PARENT | libc::SIGCHLD, 0usize, 0usize, 0usize, 0usize) }
    {
        -1 => Err(io::Error::last_os_error()),
        0 => execute(socket.as_raw_fd(), &arguments, &environment),
        _ => Ok(()),
    }
}

fn execute(socket: RawFd, arguments: &[*const libc::c_char; 3], environment: &[*const libc::c_char; 2]) -> ! {
    // SAFETY: both arrays end with a null pointer, and their strings outlive the call.
    unsafe {
        libc::dup2(socket, 0);
        libc::fcntl(0, libc::F_SETFD, 0);
        // If the `exec` blocks, it must not keep slurmd's pipes open. Linux before 5.9 lacks this call.
        libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0);
        libc::execve(arguments[0], arguments.as_ptr(), environment.as_ptr());
        libc::_exit(0)
    }
}

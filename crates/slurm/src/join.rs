//! What the plugin starts for each step: it reads the settings, and hands the step to the job's watcher or becomes it.

use crate::allocation::Allocation;
use crate::controller::Controller;
use crate::job::WatchedJob;
use crate::runtime::{self, Runtime};
use crate::watcher::{Sockets, Watcher};
use crate::{cgroups, detached, log_error, log_panics};
use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, Backlog, ControlMessage, MsgFlags, SockFlag, SockType, UnixAddr};
use std::fs::{self, Permissions};
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};
use whyhung_settings::{Method, Settings};
use whyhung_wire::{Hold, Packet, Received, kind};

/// Standard input is the step's socket.
pub fn join() -> io::Result<()> {
    let step = io::stdin().as_fd().try_clone_to_owned()?;
    let not_a_step = || io::Error::other("this command is for the Slurm plugin");
    let Received::Packet(facts) = Packet::receive(step.as_fd()) else { return Err(not_a_step()) };
    let job: u32 = facts.get("job").ok_or_else(not_a_step)?;
    log_panics(job);
    if let Err(why) = whyhung_worker::detach(&[step.as_raw_fd()]).and_then(|()| admit(job, &step, &facts)) {
        Packet::new(kind::OFF).with("why", &why).send(step.as_fd())?;
        log_error(job, "a step is not watched", why);
    }
    Ok(())
}

fn admit(id: u32, step: &OwnedFd, facts: &Packet) -> io::Result<()> {
    // Settings that cannot be read may have been meant to switch us off.
    let settings = Settings::load().map_err(io::Error::other)?;
    let runtime = Runtime::of(id);
    let allocation = runtime.read(runtime::ALLOCATION).unwrap_or_else(Allocation::from_environment);
    let partition = allocation.partition.clone().or_else(|| facts.get("SLURM_JOB_PARTITION")).unwrap_or_default();
    if !settings.enabled || !settings.partitions.include(&partition) {
        return Packet::new(kind::OFF).send(step.as_fd());
    }
    let hold_path = runtime.path(runtime::HOLD);
    let on = Packet::new(kind::ON).with("hold", hold_path.display()).with("max_hold_ms", settings.max_hold.as_millis());
    let on = if settings.trigger == Method::Gate { on.with("gate", "") } else { on };

    runtime.create()?;
    let door = runtime.open(runtime::HOLD)?;
    runtime::retry(Instant::now() + Duration::from_secs(1), || door.try_lock().ok())
        .ok_or_else(|| io::Error::other("the watcher is stopped"))?;
    let socket = socket::socket(
        AddressFamily::Unix,
        SockType::SeqPacket,
        SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC,
        None,
    )?;
    let address = UnixAddr::new(&runtime.path(runtime::JOIN))?;
    match socket::connect(socket.as_raw_fd(), &address) {
        Ok(()) => {
            let (data, handle) = ([IoSlice::new(facts.as_bytes())], [step.as_raw_fd()]);
            socket::sendmsg::<()>(
                socket.as_raw_fd(),
                &data,
                &[ControlMessage::ScmRights(&handle)],
                MsgFlags::MSG_NOSIGNAL,
                None,
            )?;
            return on.send(step.as_fd());
        }
        Err(Errno::ENOENT | Errno::ECONNREFUSED) => {}
        Err(error) => return Err(io::Error::other(format!("cannot reach the watcher: {error}"))),
    }

    let controller = Controller::beside(facts.get("daemon").unwrap_or_default());
    let job =
        WatchedJob::new(id, facts, allocation, controller).ok_or_else(|| io::Error::other("the step has no user"))?;
    cgroups::leave_job().map_err(|error| io::Error::other(format!("cannot leave the job's cgroups: {error}")))?;
    let (join, ask) = listen(&runtime, socket, &address)?;
    let hold = Hold::map(&door)?;
    hold.end();
    door.unlock()?;
    let step = step.try_clone()?;
    on.send(step.as_fd())?;
    let keep = [step.as_raw_fd(), join.as_raw_fd(), ask.as_raw_fd(), door.as_raw_fd()];
    detached(&keep, || {
        // slurmstepd exempts itself and its children from the OOM killer.
        let _ = fs::write("/proc/self/oom_score_adj", "0");
        Watcher::new(settings, runtime, job, Sockets { join, ask, door }, hold).run(step, facts);
    })
}

fn listen(runtime: &Runtime, join: OwnedFd, address: &UnixAddr) -> io::Result<(UnixListener, UnixListener)> {
    // A watcher that was killed has left its sockets behind.
    for name in [runtime::JOIN, runtime::ASK] {
        let _ = fs::remove_file(runtime.path(name));
    }
    socket::bind(join.as_raw_fd(), address)?;
    socket::listen(&join, Backlog::MAXCONN)?;
    let ask = UnixListener::bind(runtime.path(runtime::ASK))?;
    ask.set_nonblocking(true)?;
    // The watcher checks who is asking.
    fs::set_permissions(runtime.path(runtime::ASK), Permissions::from_mode(0o666))?;
    Ok((join.into(), ask))
}

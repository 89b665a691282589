//! The kernel's perf events, which observe a running thread from an interrupt: it is not stopped, woken or signalled.

use crate::kernel_file::Directory;
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};

const SETTING: &str = "perf_event_paranoid";

/// Opens an event on one thread. It does nothing until [`allow_once`].
pub fn open(mut attributes: perf_event_attr, tid: u32) -> io::Result<File> {
    const ANY_CPU: i32 = -1;
    const NO_GROUP: i32 = -1;
    attributes.size = size_of::<perf_event_attr>() as u32;
    attributes.set_disabled(1);
    attributes.set_exclude_hv(1);
    // SAFETY: the attributes are whole, and state their own size.
    let fd = unsafe {
        perf_event_open_sys::perf_event_open(
            &mut attributes,
            tid as i32,
            ANY_CPU,
            NO_GROUP,
            PERF_FLAG_FD_CLOEXEC.into(),
        )
    };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd) })
}

/// Lets the event fire once. The kernel then switches it off, so it costs the thread one interrupt in all.
pub fn allow_once(event: &File) -> io::Result<()> {
    // SAFETY: the request takes a number and no pointer.
    match unsafe { perf_event_open_sys::ioctls::REFRESH(event.as_raw_fd(), 1) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// What the event has counted: hits of a breakpoint, or nanoseconds of a clock.
pub fn count(mut event: &File) -> io::Result<u64> {
    let mut bytes = [0; 8];
    event.read_exact(&mut bytes)?;
    Ok(u64::from_ne_bytes(bytes))
}

/// Whether the node's setting lets users sample their own threads. An error says what it is.
pub fn sampling_setting_for_users() -> Result<(), String> {
    match Directory::open("/proc/sys/kernel".as_ref()).ok().and_then(|kernel| kernel.number(SETTING)) {
        Some(level @ 3..) => Err(format!("kernel.{SETTING} is {level}, and sampling without root takes 2 or less")),
        _ => Ok(()),
    }
}

/// Says why the kernel has refused an event.
pub fn explain_refusal(error: &io::Error) -> String {
    match sampling_setting_for_users() {
        Err(why) if error.raw_os_error() == Some(libc::EACCES) => why,
        _ => format!("perf_event_open is refused, by a container or by kernel.{SETTING} ({error})"),
    }
}

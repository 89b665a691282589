//! The step's connection to the watcher. Nothing here allocates, logs or panics, since the gate calls it.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use whyhung_wire::{Hold, Packet, monotonic_now};

pub struct Link {
    socket: OwnedFd,
    hold: Hold,
    max_hold: Duration,
    asking: AtomicBool,
    was_gone: AtomicBool,
    was_late: AtomicBool,
}

static LINK: OnceLock<Link> = OnceLock::new();

pub fn installed() -> Option<&'static Link> {
    LINK.get()
}

impl Link {
    pub fn new(socket: OwnedFd, hold: Hold, max_hold: Duration) -> Self {
        let [asking, was_gone, was_late] = [false; 3].map(AtomicBool::new);
        Self { socket, hold, max_hold, asking, was_gone, was_late }
    }

    pub fn install(self) -> &'static Self {
        LINK.get_or_init(|| self)
    }

    pub fn tell(&self, packet: &Packet) {
        self.send(packet.as_bytes());
    }

    /// Sends `packet` and waits for the watcher's answer, until the job's shared deadline at the latest.
    pub fn ask(&self, packet: &[u8]) {
        let deadline = self.hold.begin(self.max_hold);
        // One thread at a time, or one would take the other's answer.
        while self.asking.swap(true, Ordering::Acquire) {
            if monotonic_now() >= deadline {
                return;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        self.discard_answers();
        if self.send(packet) && !readable(self.socket.as_fd(), deadline) {
            self.was_late.store(true, Ordering::Relaxed);
        }
        self.discard_answers();
        self.asking.store(false, Ordering::Release);
    }

    fn send(&self, packet: &[u8]) -> bool {
        let error = Packet::send_bytes(self.socket.as_fd(), packet).err();
        match &error {
            Some(full) if full.kind() == std::io::ErrorKind::WouldBlock => self.was_late.store(true, Ordering::Relaxed),
            Some(_) => self.was_gone.store(true, Ordering::Relaxed),
            None => {}
        }
        error.is_none()
    }

    fn discard_answers(&self) {
        let mut byte = 0u8;
        // SAFETY: there is room for the one byte that is asked for.
        while unsafe { libc::recv(self.socket.as_raw_fd(), (&raw mut byte).cast(), 1, libc::MSG_DONTWAIT) } > 0 {}
    }

    /// What went wrong during the step, for the log.
    pub fn trouble(&self) -> Option<&'static str> {
        let gone = self.was_gone.load(Ordering::Relaxed).then_some("the watcher ended before the step did");
        gone.or(self.was_late.load(Ordering::Relaxed).then_some("the watcher did not answer within max_hold"))
    }
}

/// Waits for input or a hang-up. False at the deadline.
pub fn readable(socket: BorrowedFd<'_>, deadline: Duration) -> bool {
    let mut wanted = libc::pollfd { fd: socket.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    loop {
        let left = deadline.saturating_sub(monotonic_now()).as_millis() as libc::c_int;
        // SAFETY: `wanted` is an array of one.
        match unsafe { libc::poll(&mut wanted, 1, left) } {
            -1 if left > 0 && std::io::Error::last_os_error().kind() == std::io::ErrorKind::Interrupted => {}
            ready => return ready == 1,
        }
    }
}

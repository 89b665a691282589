//! Measures whether a call has returned, with a hardware breakpoint on its return address.
//!
//! A rank that spins in one MPI call has the same stack as a rank that makes that call a thousand times a second. A
//! tripwire tells them apart. It changes no memory, sends no signal and wakes nobody, and it switches itself off at
//! the first hit. It lasts as long as its descriptor is open, so a host keeps it from one look to the next.

use crate::{channel, perf};
use perf_event_open_sys::bindings::{self as kernel, perf_event_attr};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::time::Instant;

/// Per job and node. A node has fewer CPUs than this for threads to spin on.
pub(crate) const MAX_TRIPWIRES: usize = 1024;

#[derive(Clone, Debug)]
pub struct Tripwire {
    pub(crate) place: Place,
    event: Arc<File>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Place {
    pub tid: u32,
    pub address: u64,
    /// When a sample, taken after the wire was set, first showed the thread in the call. The measurement starts then.
    pub in_call_since_ns: Option<i64>,
}

impl Tripwire {
    pub(crate) fn set(tid: u32, address: u64) -> io::Result<Self> {
        const INSTRUCTION_BYTES: u64 = if cfg!(target_arch = "x86_64") { 8 } else { 4 };
        let mut attributes = perf_event_attr {
            type_: kernel::PERF_TYPE_BREAKPOINT,
            bp_type: kernel::HW_BREAKPOINT_X,
            ..perf_event_attr::default()
        };
        attributes.__bindgen_anon_1.sample_period = 1;
        attributes.__bindgen_anon_3.bp_addr = address;
        attributes.__bindgen_anon_4.bp_len = INSTRUCTION_BYTES;
        attributes.set_exclude_kernel(1);
        let event = perf::open(attributes, tid)?;
        perf::allow_once(&event)?;
        Ok(Self { place: Place { tid, address, in_call_since_ns: None }, event: Arc::new(event) })
    }

    /// A wire that has been hit has no more to tell, and should be dropped.
    pub fn was_hit(&self) -> bool {
        perf::count(&self.event).map_or(true, |hits| hits > 0)
    }
}

impl AsRawFd for Tripwire {
    fn as_raw_fd(&self) -> RawFd {
        self.event.as_raw_fd()
    }
}

/// Carries a set of tripwires from a forked process back to its parent. Neither side ever waits for the other.
#[derive(Debug)]
pub struct TripwirePost {
    sending: UnixDatagram,
    receiving: UnixDatagram,
}

/// One datagram's part of a set. The descriptors come with it.
#[derive(Serialize, Deserialize)]
struct Batch {
    starts_set: bool,
    places: Vec<Place>,
}

impl TripwirePost {
    pub fn new() -> io::Result<Self> {
        let (sending, receiving) = UnixDatagram::pair()?;
        sending.set_nonblocking(true)?;
        receiving.set_nonblocking(true)?;
        Ok(Self { sending, receiving })
    }

    /// The descriptor that the forked process has to keep.
    pub fn sending_end(&self) -> RawFd {
        self.sending.as_raw_fd()
    }

    pub fn send(&self, tripwires: &[Tripwire]) {
        // An empty set replaces the one before it too.
        let batches = tripwires.chunks(channel::FILES_PER_MESSAGE).chain(tripwires.is_empty().then_some(tripwires));
        for (index, tripwires) in batches.enumerate() {
            let batch = Batch { starts_set: index == 0, places: tripwires.iter().map(|wire| wire.place).collect() };
            let events: Vec<RawFd> = tripwires.iter().map(AsRawFd::as_raw_fd).collect();
            let _ =
                channel::send_with_files(self.sending_end(), &serde_json::to_vec(&batch).unwrap_or_default(), &events);
        }
    }

    /// Replaces `tripwires` with the set that was sent last, if one has been sent since the last call.
    pub fn receive(&self, tripwires: &mut Vec<Tripwire>) {
        const LONGEST_BATCH: usize = 32 << 10;
        while whyhung_worker::readable(self.receiving.as_fd(), Instant::now()) {
            crate::limits::allow_many_files();
            let mut json = vec![0; LONGEST_BATCH];
            let Ok((length, events)) = channel::receive_with_files(self.receiving.as_raw_fd(), &mut json) else {
                return;
            };
            let Ok(batch) = serde_json::from_slice::<Batch>(&json[..length]) else { continue };
            if batch.starts_set {
                tripwires.clear();
            }
            let arrived = batch.places.into_iter().zip(events);
            tripwires.extend(arrived.map(|(place, event)| Tripwire { place, event: Arc::new(event.into()) }));
        }
    }
}

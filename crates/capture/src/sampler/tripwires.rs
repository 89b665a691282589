//! Keeps a tripwire on every watched call for the length of a capture.

use super::pool::Watch;
use super::process::Read;
use crate::{Look, Request, Tripwire, TripwirePost, lock};
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

pub struct Tripwires {
    /// The return address to watch in each thread.
    wanted: BTreeMap<u32, u64>,
    by_thread: Mutex<HashMap<u32, Tripwire>>,
    post: Arc<TripwirePost>,
}

impl Tripwires {
    pub fn new(earlier: &Look, request: &Request, post: Arc<TripwirePost>) -> Self {
        let by_thread = request.tripwires.iter().map(|tripwire| (tripwire.place.tid, tripwire.clone())).collect();
        Self { wanted: earlier.watched.clone(), by_thread: Mutex::new(by_thread), post }
    }

    /// A hit at some time since the last look does not say whether the call returns now, so that takes a new wire.
    pub fn drop_stale(&self) {
        lock(&self.by_thread).retain(|tid, wire| self.wanted.get(tid) == Some(&wire.place.address) && !wire.was_hit());
    }

    /// `tids` are known to be the job's. Where the kernel has no breakpoint to give, the call stays unmeasured.
    pub fn set_missing(&self, tids: &[u32], watch: &Watch) {
        for (&tid, &address) in tids.iter().filter_map(|tid| self.wanted.get_key_value(tid)) {
            if !lock(&self.by_thread).contains_key(&tid)
                && let Ok(tripwire) = watch.during(Read::Syscall, || Tripwire::set(tid, address))
            {
                lock(&self.by_thread).insert(tid, tripwire);
            }
        }
    }

    /// Posts the wires that have not been hit, and returns the thread and address of the others.
    pub fn hand_back(&self) -> Vec<(u32, u64)> {
        let (hit, unhit): (Vec<_>, Vec<_>) =
            std::mem::take(&mut *lock(&self.by_thread)).into_values().partition(Tripwire::was_hit);
        self.post.send(&unhit);
        hit.iter().map(|tripwire| (tripwire.place.tid, tripwire.place.address)).collect()
    }
}

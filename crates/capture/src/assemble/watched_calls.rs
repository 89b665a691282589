//! Turns the state of the tripwires into how long each watched call has lasted.

use super::NS_PER_MS;
use crate::tripwire::Tripwire;
use std::collections::HashMap;
use whyhung_snapshot::WatchedCall;

#[derive(Default)]
pub struct WatchedCalls {
    /// By thread. The sampler found these not hit after its last sample.
    pub unhit: HashMap<u32, Tripwire>,
    /// By thread, the address of a tripwire that was hit during this capture.
    pub returned: HashMap<u32, u64>,
    /// The tripwires that lie on a call which a thread is in. Any other may never be hit, and is dropped.
    pub confirmed: Vec<Tripwire>,
}

impl WatchedCalls {
    /// Takes the return addresses of the thread's last sample, outermost first, and that sample's time.
    pub fn measure(&mut self, tid: u32, return_addresses: &[Option<u64>], at_ns: i64) -> Option<WatchedCall> {
        let callers_of = |address| Some(return_addresses.iter().rposition(|each| *each == Some(address))? as u32);
        if let Some(&address) = self.returned.get(&tid) {
            return Some(WatchedCall { callers: callers_of(address)?, returned: true, lasted_ms: 0 });
        }
        let mut tripwire = self.unhit.remove(&tid)?;
        let callers = callers_of(tripwire.place.address)?;
        let since_ns = *tripwire.place.in_call_since_ns.get_or_insert(at_ns);
        self.confirmed.push(tripwire);
        Some(WatchedCall { callers, returned: false, lasted_ms: ((at_ns - since_ns) / NS_PER_MS).max(0) as u64 })
    }
}

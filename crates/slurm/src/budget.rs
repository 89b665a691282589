//! How the captures on one node share its CPU and memory.
//!
//! Copying stacks is cheap and must be done before the kill goes on, so it never queues. Naming frames and writing
//! reports is costly and can wait.

use crate::runtime::{node_file, node_lock, retry};
use std::fs::File;
use std::time::{Duration, Instant};

/// After this long a capture goes ahead without its share.
pub const QUEUE_LIMIT: Duration = Duration::from_secs(20);
/// How much of that it may spend giving way to kills that are being held.
const GIVING_WAY: Duration = Duration::from_secs(10);
const CPUS_PER_SHARE: usize = 8;
const HOLDING: &str = "holding";

/// Until the result is dropped, the node's other captures put off their costly part.
pub fn holding_kill() -> Option<File> {
    node_file(HOLDING).filter(|file| file.try_lock_shared().is_ok())
}

/// Waits for a turn at the costly part, which lasts until the result is dropped.
pub fn await_share() -> Option<File> {
    let start = Instant::now();
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    let share = node_lock("capture", (cpus / CPUS_PER_SHARE).max(2), start + QUEUE_LIMIT);
    retry(start + GIVING_WAY, || node_file(HOLDING).is_none_or(|file| file.try_lock().is_ok()).then_some(()));
    share
}

//! Getting the registers and stacks of running threads, which `/proc` does not show.

use super::probe::{Failure, Probe, Sample};
use super::thread::{Reader, Seen};
use crate::message::ThreadImage;
use crate::perf;
use nix::poll::{PollFd, PollFlags, poll};
use std::collections::HashMap;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use whyhung_snapshot::State;

/// A thread that has run for this long without giving a sample stays inside the kernel.
const CPU_PATIENCE: Duration = Duration::from_millis(50);
/// Between looks at the threads that have given no sample yet.
const PAUSES: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(32));

const STOP_INSTEAD: &str = "`whyhung snap --stop` gets it by stopping the thread, which can cut its I/O short";

/// Each thread's sample, or why there is none. A thread that has blocked or ended meanwhile has neither.
pub type Outcomes = HashMap<u32, Result<Sample, String>>;

/// Arms a probe on every thread and then waits once, since each gives its sample only when it gets a CPU.
pub fn sample(reader: &Reader<'_>, tids: &[u32], deadline: Instant) -> Outcomes {
    let mut outcomes = Outcomes::new();
    let (mut unarmed, mut armed) = (tids.to_vec(), Vec::new());
    let mut pause = PAUSES.0;
    while !(unarmed.is_empty() && armed.is_empty()) && Instant::now() < deadline && !reader.watch.given_up() {
        unarmed.retain(|&tid| {
            match reader.arm_probe(tid) {
                Ok(probe) => armed.push((tid, probe)),
                Err(Failure::NoRoom) => return true,
                Err(Failure::Gone) => {}
                Err(Failure::Refused(error)) => {
                    outcomes.insert(tid, Err(format!("{}. {STOP_INSTEAD}", perf::explain_refusal(&error))));
                }
            }
            false
        });
        if !(unarmed.is_empty() && armed.is_empty()) {
            wait_for_all(&armed, deadline.min(Instant::now() + pause));
        }
        pause = (pause * 2).min(PAUSES.1);
        armed.retain(|(tid, probe)| {
            // Asked first, so that the time cannot include that of a sample which is just arriving.
            let stays_in_kernel = probe.sample().is_none() && probe.cpu_time() > CPU_PATIENCE;
            if let Some(sample) = probe.sample() {
                outcomes.insert(*tid, Ok(sample));
            } else if stays_in_kernel {
                outcomes.insert(*tid, Err("it stayed inside the kernel, where only root may sample".into()));
            }
            !outcomes.contains_key(tid) && reader.is_running(*tid)
        });
    }
    outcomes.extend(armed.iter().map(|(tid, _)| (*tid, Err("it got no CPU in time".into()))));
    let no_room = "the kernel gave no buffer for its sample: see kernel.perf_event_mlock_kb";
    outcomes.extend(unarmed.iter().map(|tid| (*tid, Err(no_room.into()))));
    outcomes
}

/// Adds the outcome to what was read of a running thread. Gives nothing if the thread has ended.
pub fn complete(
    reader: &mut Reader<'_>,
    (mut seen, mut image): (Seen, ThreadImage),
    outcome: Option<Result<Sample, String>>,
) -> Option<(Seen, ThreadImage)> {
    match outcome {
        Some(Ok(sample)) => reader.take_in(sample, &mut seen, &mut image),
        Some(Err(why)) => (seen.sample.unsampled, seen.kernel_stack) = (Some(why), reader.kernel_stack(image.tid)),
        None => {
            (seen, image) = reader.read(image.tid, Some(seen))?;
            if image.state == Some(State::Running) {
                seen.sample.unsampled = Some("it ran only in short bursts".into());
            }
        }
    }
    Some((seen, image))
}

fn wait_for_all(probes: &[(u32, Probe)], until: Instant) {
    let mut waiting: Vec<_> = probes.iter().map(|(_, probe)| PollFd::new(probe.as_fd(), PollFlags::POLLIN)).collect();
    loop {
        let _ = poll(&mut waiting, whyhung_worker::timeout_until(until));
        waiting.retain(|probe| probe.any() == Some(false));
        if waiting.is_empty() || Instant::now() >= until {
            return;
        }
    }
}

//! Getting the registers and stacks of the threads that cannot be read in place.

use super::thread::{Reader, Seen};
use super::{Round, stop};
use crate::message::ThreadImage;
use nix::errno::Errno;
use std::collections::HashMap;
use std::time::Instant;
use whyhung_snapshot::State;

/// Stops the running threads, and the blocked ones that the round names. Returns why some did not stop.
pub fn stop_some(
    reader: &mut Reader<'_>,
    threads: &mut [(Seen, ThreadImage)],
    round: &Round,
    deadline: Instant,
    tracer: Option<u32>,
) -> Vec<String> {
    let wanted = |seen: &Seen| match seen.sample.state {
        Some(State::Running) => true,
        Some(State::Sleeping) => round.to_stop.contains(&seen.sample.tid),
        _ => false,
    };
    let indexes: HashMap<u32, usize> = (threads.iter().enumerate())
        .filter(|(_, (seen, _))| wanted(seen) && !seen.unstoppable)
        .map(|(index, (seen, _))| (seen.sample.tid, index))
        .collect();
    let mut failures = Vec::new();
    stop::each(&indexes.keys().copied().collect::<Vec<_>>(), deadline, |tid, outcome| {
        let (seen, image) = &mut threads[indexes[&tid]];
        let was_running = seen.sample.state == Some(State::Running);
        match outcome {
            Ok(stopped) => {
                image.stack = reader.copy_stack(whyhung_unwind::Registers::all(&stopped.registers).sp());
                image.registers = Some(stopped.registers.clone());
                if was_running {
                    seen.sample.syscall = stopped.syscall;
                }
            }
            Err(_) if !was_running => {}
            Err(error) => {
                // It may have blocked or ended since it was seen running.
                let Some((again, its_image)) = reader.read(tid, Some(seen.clone())) else { return };
                (*seen, *image) = (again, its_image);
                if seen.sample.state == Some(State::Running) && error != Errno::ESRCH {
                    seen.unstoppable = true;
                    seen.kernel_stack = reader.kernel_stack(tid);
                    failures.push(match (error, tracer) {
                        (Errno::ETIMEDOUT, _) => {
                            "it did not stop in time: it is busy in the kernel, or got no CPU".to_owned()
                        }
                        (_, Some(tracer)) => format!("process {tracer} is debugging it"),
                        (error, None) => format!("it cannot be stopped: {}", error.desc()),
                    });
                }
            }
        }
    });
    failures
}

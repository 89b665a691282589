//! A higher priority for the moment in which a kill waits for us.

use rustix::process::{Pid, getpriority_process, setpriority_pgrp, setpriority_process};

/// About thirty times the share of an ordinary thread.
const NICE: i32 = -15;

/// Raises the caller, and the workers that it starts, until this is dropped. Without root it does nothing.
#[derive(Debug)]
pub struct Haste {
    usual: i32,
}

impl Haste {
    pub fn begin() -> Self {
        let usual = getpriority_process(None).unwrap_or(0);
        let _ = setpriority_process(None, NICE.min(usual));
        Self { usual }
    }
}

impl Drop for Haste {
    fn drop(&mut self) {
        crate::abandoned::forget_ended();
        for worker in crate::workers().into_iter().filter_map(|pid| Pid::from_raw(pid as i32)) {
            // The first is for one that has not yet made its group. The second reaches its threads and children.
            let _ = setpriority_process(Some(worker), self.usual);
            let _ = setpriority_pgrp(Some(worker), self.usual);
        }
        let _ = setpriority_process(None, self.usual);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Options, Worker};
    use std::time::{Duration, Instant};

    #[test]
    fn a_workers_threads_are_raised_only_while_it_lasts() {
        let nice = |thread: i32| getpriority_process(Pid::from_raw(thread)).unwrap();
        let (usual, haste) = (nice(0), Haste::begin());
        let raised = nice(0);
        let mut worker = Worker::spawn(Options::default(), |sender| {
            let wait = || {
                sender.send(&nix::unistd::gettid().as_raw());
                nix::unistd::pause();
            };
            std::thread::scope(|scope| drop(scope.spawn(wait)));
        })
        .unwrap();
        let thread = worker.receive(Instant::now() + Duration::from_secs(60)).unwrap();
        assert_eq!(nice(thread), raised);
        drop(haste);
        assert_eq!((nice(0), nice(thread)), (usual, usual));
    }
}

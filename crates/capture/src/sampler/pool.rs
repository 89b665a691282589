//! Works through a list on a few threads, and on more only while those are held up.

use super::process::Read;
use crate::lock;
use crate::patience::is_blocked;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::{Duration, Instant};

const MAX_THREADS: usize = 512;
/// When every thread has spent this long on one item, their number doubles.
const TICK: Duration = Duration::from_millis(5);
/// A read of `/proc` that has slept for this long is given up on.
const BLOCKED_AFTER: Duration = Duration::from_millis(400);

/// What one thread is doing.
#[derive(Default)]
pub struct Watch {
    tid: AtomicI32,
    current: Mutex<Option<Current>>,
}

struct Current {
    index: usize,
    since: Instant,
    reading: Option<(Read, Instant)>,
}

impl Watch {
    /// Runs `read`, which may block.
    pub fn during<T>(&self, what: Read, read: impl FnOnce() -> T) -> T {
        let note = |reading| lock(&self.current).iter_mut().for_each(|current| current.reading = reading);
        note(Some((what, Instant::now())));
        let result = read();
        note(None);
        result
    }

    /// Whether the pool has gone on without this thread's item.
    pub fn given_up(&self) -> bool {
        lock(&self.current).is_none()
    }

    fn take_if_blocked(&self) -> Option<(usize, Read)> {
        let reading = lock(&self.current).as_ref()?.reading.filter(|(_, since)| since.elapsed() > BLOCKED_AFTER)?;
        let asleep = is_blocked(self.tid.load(Ordering::Relaxed));
        let taken = lock(&self.current).take_if(|current| asleep && current.reading == Some(reading))?;
        Some((taken.index, reading.0))
    }
}

/// A thread that was left in a read.
#[derive(Clone)]
pub struct LeftBehind(Weak<Watch>);

impl LeftBehind {
    pub fn has_returned(&self) -> bool {
        self.0.strong_count() == 0
    }
}

pub struct Outcome<T> {
    pub blocked: Vec<(T, Read, LeftBehind)>,
    pub last_finished: Instant,
}

/// On two CPUs a second thread would only take turns with the analyst, which then falls behind.
fn first_threads() -> usize {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
    let mut cpus = (0..CpuSet::count()).filter(|cpu| allowed.is_set(*cpu) == Ok(true));
    if cpus.nth(2).is_some() { 2 } else { 1 }
}

/// Returns when every item is finished or blocked, or at the deadline.
pub fn run<T: Clone + Send + Sync + 'static>(
    items: Vec<T>,
    deadline: Instant,
    work: impl Fn(&T, &Watch) + Send + Sync + 'static,
) -> Outcome<T> {
    let (next, finished) = (AtomicUsize::new(0), Mutex::new((0, Instant::now())));
    let shared = Arc::new((items, work, next, finished));
    let (items, _, next, finished) = &*shared;
    let (thread_ended, wake) = mpsc::channel();
    let (mut watches, mut blocked) = (Vec::<Arc<Watch>>::new(), Vec::new());
    while lock(finished).0 + blocked.len() < items.len() && Instant::now() < deadline {
        let held_up = |watch: &Arc<Watch>| lock(&watch.current).as_ref().is_some_and(|at| at.since.elapsed() > TICK);
        if watches.iter().all(held_up) {
            let waiting = items.len().saturating_sub(next.load(Ordering::Relaxed));
            for _ in 0..watches.len().max(first_threads()).min(waiting).min(MAX_THREADS - watches.len()) {
                let (shared, thread_ended, watch) = (shared.clone(), thread_ended.clone(), Arc::<Watch>::default());
                let own = watch.clone();
                let thread = std::thread::Builder::new().stack_size(256 << 10).spawn(move || {
                    let (items, work, next, finished) = &*shared;
                    own.tid.store(nix::unistd::gettid().as_raw(), Ordering::Relaxed);
                    while let index = next.fetch_add(1, Ordering::Relaxed)
                        && let Some(item) = items.get(index)
                    {
                        *lock(&own.current) = Some(Current { index, since: Instant::now(), reading: None });
                        let _ = catch_unwind(AssertUnwindSafe(|| work(item, &own)));
                        if lock(&own.current).take().is_none() {
                            return;
                        }
                        let mut finished = lock(finished);
                        *finished = (finished.0 + 1, Instant::now());
                    }
                    let _ = thread_ended.send(());
                });
                watches.extend(thread.is_ok().then_some(watch));
            }
        }
        let _ = wake.recv_timeout(TICK);
        watches.retain(|watch| {
            let Some((index, read)) = watch.take_if_blocked() else { return true };
            blocked.push((items[index].clone(), read, LeftBehind(Arc::downgrade(watch))));
            false
        });
    }
    next.store(items.len(), Ordering::Relaxed);
    Outcome { blocked, last_finished: lock(finished).1 }
}

//! One sample of a running thread's registers and stack, which the kernel copies in a timer interrupt.
//!
//! A stop would cut short a `read` or `write` in progress, and programs lose data by that. This cannot.

use crate::perf;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use nix::unistd::{SysconfVar, geteuid, gettid, sysconf};
use perf_event_open_sys::bindings::{self as kernel, perf_event_attr, perf_event_mmap_page};
use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// The kernel writes the sample here. A user may lock only so much memory, so it is small.
pub const RING_BYTES: usize = 32 << 10;
/// The rest of the ring is for the registers. The analyst reads the frames further out from the live process.
const STACK_BYTES: usize = RING_BYTES - 512;
/// The sample is taken once the thread has run for this long.
const PERIOD_NS: u64 = 50_000;

/// The registers to ask for, and where each of DWARF's comes in the answer.
#[cfg(target_arch = "x86_64")]
const REGISTERS: (u64, &[usize]) = (0xff_01ff, &[0, 3, 2, 1, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, 8]);
#[cfg(target_arch = "aarch64")]
#[rustfmt::skip]
const REGISTERS: (u64, &[usize]) = ((1 << 33) - 1, &[
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32,
]);

pub struct Sample {
    /// In DWARF's order. A 32-bit thread and one of the kernel's own give none.
    pub registers: Option<Vec<u64>>,
    /// The bytes from the stack pointer up.
    pub stack: Vec<u8>,
    /// The interrupt found the thread inside the kernel. Only root gets such a sample.
    pub in_kernel: bool,
}

/// A request for one sample. Its descriptor becomes readable when the sample is there.
pub struct Probe {
    event: File,
    /// A page of the kernel's bookkeeping, and then the ring.
    mapping: NonNull<c_void>,
    page: usize,
}

pub enum Failure {
    Refused(io::Error),
    /// The user has locked all the memory that they may. Other probes will give theirs back.
    NoRoom,
    Gone,
}

impl Probe {
    pub fn arm(tid: u32) -> Result<Self, Failure> {
        let open = |in_kernel_too: bool| perf::open(attributes(in_kernel_too), tid);
        // Root in a container may lack the right to sample inside the kernel.
        let event = if geteuid().is_root() { open(true).or_else(|_| open(false)) } else { open(false) };
        let event = event.map_err(|error| match error.raw_os_error() {
            Some(libc::ESRCH) => Failure::Gone,
            _ => Failure::Refused(error),
        })?;
        let page = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().unwrap_or(4096) as usize;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: it makes a new mapping at an address of the kernel's choice.
        let mapping = unsafe { mmap(None, mapped_bytes(page), access, MapFlags::MAP_SHARED, &event, 0) };
        let probe = Self { mapping: mapping.map_err(|_| Failure::NoRoom)?, event, page };
        perf::allow_once(&probe.event).map_err(|_| Failure::Gone)?;
        Ok(probe)
    }

    /// How long the thread has run since the probe was armed.
    pub fn cpu_time(&self) -> Duration {
        Duration::from_nanos(perf::count(&self.event).unwrap_or(0))
    }

    pub fn sample(&self) -> Option<Sample> {
        let bookkeeping = self.mapping.cast::<perf_event_mmap_page>().as_ptr();
        // SAFETY: the field lies in the mapping and is aligned, and the kernel writes it atomically.
        let written = unsafe { AtomicU64::from_ptr(&raw mut (*bookkeeping).data_head) }.load(Ordering::Acquire);
        // SAFETY: the ring follows the first page. The kernel leaves alone what it has written and we have not freed.
        let ring = unsafe {
            let start = self.mapping.cast::<u8>().as_ptr().add(self.page);
            std::slice::from_raw_parts(start, RING_BYTES.min(written as usize))
        };
        first_sample(ring)
    }
}

impl AsFd for Probe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and samples are copied out of it.
        let _ = unsafe { munmap(self.mapping, mapped_bytes(self.page).get()) };
    }
}

fn mapped_bytes(page: usize) -> NonZeroUsize {
    NonZeroUsize::new(page + RING_BYTES.max(page)).expect("the ring is not empty")
}

fn attributes(in_kernel_too: bool) -> perf_event_attr {
    let mut attributes = perf_event_attr {
        type_: kernel::PERF_TYPE_SOFTWARE,
        config: kernel::PERF_COUNT_SW_TASK_CLOCK.into(),
        sample_type: (kernel::PERF_SAMPLE_REGS_USER | kernel::PERF_SAMPLE_STACK_USER).into(),
        sample_regs_user: REGISTERS.0,
        sample_stack_user: STACK_BYTES as u32,
        ..perf_event_attr::default()
    };
    attributes.__bindgen_anon_1.sample_period = PERIOD_NS;
    attributes.__bindgen_anon_2.wakeup_events = 1;
    attributes.set_exclude_kernel((!in_kernel_too).into());
    attributes
}

/// Each record starts with its kind, its flags and its length. A note that the event was throttled may come first.
fn first_sample(mut ring: &[u8]) -> Option<Sample> {
    loop {
        let header = take_word(&mut ring)?;
        let (kind, flags, length) = (header as u32, (header >> 32) as u16, (header >> 48) as usize);
        let body = ring.split_off(..length.checked_sub(size_of::<u64>())?)?;
        if kind == kernel::PERF_RECORD_SAMPLE {
            let in_kernel = u32::from(flags) & kernel::PERF_RECORD_MISC_CPUMODE_MASK == kernel::PERF_RECORD_MISC_KERNEL;
            let (registers, stack) = registers_and_stack(body).unzip();
            return Some(Sample { registers, stack: stack.unwrap_or_default(), in_kernel });
        }
    }
}

/// The body holds the kind of registers, their values, the room for the stack, that room, and how much of it is used.
fn registers_and_stack(mut body: &[u8]) -> Option<(Vec<u64>, Vec<u8>)> {
    if take_word(&mut body)? != u64::from(kernel::PERF_SAMPLE_REGS_ABI_64) {
        return None;
    }
    let values: Vec<u64> = REGISTERS.1.iter().map(|_| take_word(&mut body)).collect::<Option<_>>()?;
    let room = take_word(&mut body)? as usize;
    let stack = body.split_off(..room)?;
    let used = take_word(&mut body).unwrap_or(0) as usize;
    Some((REGISTERS.1.iter().map(|&index| values[index]).collect(), stack.get(..used)?.to_vec()))
}

fn take_word(bytes: &mut &[u8]) -> Option<u64> {
    Some(u64::from_ne_bytes(bytes.split_off(..size_of::<u64>())?.try_into().ok()?))
}

/// Samples the calling thread, to learn whether the caller may sample a job. An error says why not.
pub fn try_sampling() -> Result<(), String> {
    let probe = Probe::arm(gettid().as_raw() as u32).map_err(|failure| match failure {
        Failure::Refused(error) => perf::explain_refusal(&error),
        Failure::NoRoom | Failure::Gone => {
            "the kernel gives no buffer for samples: see kernel.perf_event_mlock_kb".into()
        }
    })?;
    let deadline = Instant::now() + Duration::from_secs(5);
    while Instant::now() < deadline {
        if probe.sample().is_some_and(|sample| sample.registers.is_some()) {
            return Ok(());
        }
    }
    Err("the kernel accepts a request for a sample, and delivers none".into())
}

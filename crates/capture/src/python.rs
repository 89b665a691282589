//! The worker that reads Python's frames, with py-spy.
//!
//! py-spy reads memory with `process_vm_readv`. That call can survive SIGKILL behind `mmap_lock`, and Yama denies it
//! to a worker. So this program defines the function itself, on top of the handle that the sampler opened.

use crate::Request;
use crate::channel::{self, Parcel};
use crate::maps::{FileId, Mapping, Maps};
use crate::message::{Analysed, Interpreter, PythonThread, gap_from};
use crate::patience::{Resource, patiently};
use py_spy::config::LockingStrategy;
use py_spy::python_process_info::{ContainsAddr, PythonProcessInfo, PythonProcessLayout};
use py_spy::{Config, PythonSpy, StackTrace};
use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use whyhung_snapshot::{Frame, FrameKind};
use whyhung_worker::Sender;

/// Where glibc keeps a thread's id, from the address that is its `pthread_t`.
const TID_IN_PTHREAD: u64 = if cfg!(target_arch = "x86_64") { 0x2d0 } else { 0xd0 };
const PAGE: usize = 4096;

/// The mapping that holds CPython's code, in a process that has it.
pub fn interpreter_in(maps: &Maps) -> Option<&Mapping> {
    let is_named = |mapping: &Mapping, prefix: &str| {
        let name = maps.path(mapping).file_name().unwrap_or_default().as_encoded_bytes();
        // `libpython3.so` only forwards to the real library.
        let version = name.strip_prefix(prefix.as_bytes()).filter(|_| name != b"libpython3.so");
        version.is_some_and(|version| version.first().is_none_or(u8::is_ascii_digit))
    };
    let find = |prefix| maps.code_files().find(|mapping| is_named(mapping, prefix));
    find("libpython").or_else(|| find("python")).or_else(|| find("platform-python"))
}

/// An interpreter's file, parsed once, and pointed at each process that runs it in turn.
struct Reader {
    spy: PythonSpy,
    /// Its symbols, for a process that has its code at `address`. Parsed when a second address needs them.
    symbols: Option<(PythonProcessInfo, u64)>,
    layouts: HashMap<u32, PythonProcessLayout>,
}

// SAFETY: all that is not `Send` in it is the memory map, which py-spy and this file make from plain data.
unsafe impl Send for Reader {}

#[derive(Default)]
struct Readers {
    by_file: HashMap<FileId, Reader>,
    /// Each failure to find an interpreter is a search of its memory.
    failures: HashMap<FileId, u32>,
}

impl Readers {
    fn read(&mut self, parcel: &Arc<(Interpreter, File)>, with_locals: bool) -> io::Result<Vec<PythonThread>> {
        const MAX_FAILURES: u32 = 4;
        let (file, parcel) = (parcel.0.file, parcel.clone());
        let (mut reader, failures) = (self.by_file.remove(&file), self.failures.entry(file).or_default());
        if *failures == MAX_FAILURES {
            return Err(io::Error::other("py-spy cannot read this interpreter"));
        }
        let (reader, threads) = patiently(Resource::MappedFile { inode: file.inode }, move || {
            MEMORY.set(Some((parcel.1.try_clone()?, HashMap::new())));
            // A running interpreter can change under a read.
            let mut attempt = || read(&mut reader, &parcel.0, with_locals);
            let threads = attempt().or_else(|_| attempt()).or_else(|_| attempt());
            Ok((reader, threads))
        })?;
        *failures += u32::from(reader.is_none());
        self.by_file.extend(reader.map(|reader| (file, reader)));
        threads
    }
}

pub fn run(request: &Request, sampler: &UnixStream, sender: &Sender<Analysed>) {
    crate::limits::for_parser();
    let (queue, parcels) = mpsc::channel();
    let (mut readers, mut to_compare) = (Readers::default(), VecDeque::new());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while let Ok(Parcel::<Interpreter> { value, mut files, .. }) = channel::receive(sampler) {
                files
                    .pop()
                    .into_iter()
                    .zip([value])
                    .for_each(|(memory, value)| drop(queue.send(Arc::new((value, memory.into())))));
            }
        });
        // Frames come before local variables, which take longer and only tell a loop from a wait.
        loop {
            let waiting = if to_compare.is_empty() { parcels.recv().ok() } else { parcels.try_recv().ok() };
            let with_locals = waiting.is_none();
            let Some(parcel) = waiting.or_else(|| to_compare.pop_front()) else { break };
            let (Interpreter { pid, round, .. }, threads) = (&parcel.0, readers.read(&parcel, with_locals));
            let (pid, round) = (*pid, *round);
            if with_locals {
                let threads = threads.into_iter().flatten().map(|thread| (thread.tid, thread.locals)).collect();
                sender.send(&Analysed::PythonLocals { round, threads });
                continue;
            }
            match &threads {
                Ok(_) => to_compare.extend(request.compares().then_some(parcel)),
                Err(error) => sender.send(&Analysed::Gap(gap_from(Some(pid), "Python frames", error))),
            }
            sender.send(&Analysed::Python { pid, round, threads: threads.unwrap_or_default() });
        }
    });
    sender.send(&Analysed::Finished);
    std::mem::forget(readers);
}

fn read(reader: &mut Option<Reader>, process: &Interpreter, with_locals: bool) -> io::Result<Vec<PythonThread>> {
    MEMORY.with_borrow_mut(|memory| memory.iter_mut().for_each(|(_, pages)| pages.clear()));
    let failed = |error| io::Error::other(format!("{error}"));
    let pid = process.live_tid as i32;
    let reader = match reader {
        Some(reader) => reader,
        None => {
            let blocking = LockingStrategy::NonBlocking;
            let config = Config { blocking, collect_thread_names: false, full_filenames: true, ..Config::default() };
            let spy = PythonSpy::new(pid, &config).map_err(failed)?;
            reader.insert(Reader { layouts: HashMap::from([(process.pid, spy.addresses.clone())]), spy, symbols: None })
        }
    };
    let Reader { spy, symbols, layouts } = reader;
    (spy.pid, spy.process.pid) = (pid, pid);
    spy.addresses = match layouts.remove(&process.pid) {
        Some(layout) => layout,
        None => {
            let (info, address) = match symbols {
                Some(symbols) => symbols,
                None => symbols.insert((PythonProcessInfo::new(&spy.process).map_err(failed)?, process.address)),
            };
            shift(info, process.address.wrapping_sub(std::mem::replace(address, process.address)));
            PythonProcessLayout::new(info, &spy.process, &spy.version, &spy.config).map_err(failed)?
        }
    };
    spy.config.dump_locals = with_locals.into();
    let traces = spy.get_stack_traces().map_err(failed)?;
    layouts.insert(process.pid, spy.addresses.clone());
    let (tids, minor) = (process.tids.iter().copied().collect(), spy.version.minor);
    Ok(traces.into_iter().filter_map(|trace| thread(trace, &tids, minor)).collect())
}

/// Moves the interpreter's symbols to where another process has them.
fn shift(info: &mut PythonProcessInfo, distance: u64) {
    struct Anywhere;
    impl ContainsAddr for Anywhere {
        fn contains_addr(&self, address: usize) -> bool {
            copy(address, &mut [0]).is_some()
        }
    }
    info.maps = Box::new(Anywhere);
    if info.libpython_binary.is_some() {
        info.python_binary = None;
    }
    for binary in [&mut info.python_binary, &mut info.libpython_binary].into_iter().flatten() {
        let sections = [&mut binary.bss_addr, &mut binary.pyruntime_addr, &mut binary.addr];
        binary.symbols.values_mut().chain(sections).for_each(|address| *address = address.wrapping_add(distance));
    }
}

fn thread(trace: StackTrace, tids: &HashMap<u32, u32>, minor_version: u64) -> Option<PythonThread> {
    // Python notes the thread's id only since 3.11, and may not renew it after a fork.
    let mut in_pthread = [0; 4];
    let in_pthread = copy(trace.thread_id.wrapping_add(TID_IN_PTHREAD) as usize, &mut in_pthread)
        .map(|()| u32::from_le_bytes(in_pthread));
    let tid = *[in_pthread, trace.os_thread_id.map(|tid| tid as u32)].into_iter().find_map(|tid| tids.get(&tid?))?;
    let is_entry = |frame: &py_spy::Frame| if minor_version >= 12 { frame.is_shim_entry } else { frame.is_entry };
    let frame = |frame: &py_spy::Frame| Frame {
        function: Some(frame.name.clone()),
        kind: FrameKind::Python,
        file: Some(frame.filename.clone()),
        line: u32::try_from(frame.line).ok().filter(|line| *line > 0),
        ..Frame::default()
    };
    let runs = trace.frames.split_inclusive(is_entry).map(|run| run.iter().map(frame).collect()).collect();
    let hash =
        |frame: &py_spy::Frame| Some(BuildHasherDefault::<DefaultHasher>::new().hash_one(frame.locals.as_ref()?));
    Some(PythonThread {
        tid,
        holds_gil: trace.owns_gil,
        runs,
        locals: trace.frames.iter().rev().filter_map(hash).collect(),
    })
}

/// The pages that have been read, by number. py-spy makes many small reads near each other.
type Pages = HashMap<usize, Option<Box<[u8; PAGE]>>>;

thread_local! {
    /// The memory of the process that this thread is reading.
    static MEMORY: RefCell<Option<(File, Pages)>> = const { RefCell::new(None) };
}

fn copy(mut address: usize, mut into: &mut [u8]) -> Option<()> {
    MEMORY.with_borrow_mut(|memory| {
        let (file, pages) = memory.as_mut()?;
        if into.len() > 4 * PAGE {
            return file.read_exact_at(into, address as u64).ok();
        }
        while !into.is_empty() {
            let page = pages.entry(address / PAGE).or_insert_with(|| {
                let mut page = Box::new([0; PAGE]);
                file.read_exact_at(&mut *page, (address - address % PAGE) as u64).ok().map(|()| page)
            });
            let rest = &page.as_ref()?[address % PAGE..];
            let part = into.split_off_mut(..rest.len().min(into.len()))?;
            part.copy_from_slice(&rest[..part.len()]);
            address = address.checked_add(part.len())?;
        }
        Some(())
    })
}

/// Takes the place of the C library's function, for one range of the process in [`MEMORY`].
///
/// # Safety
///
/// As for the original: each vector holds an entry, and the local one points to writable memory.
#[unsafe(no_mangle)]
unsafe extern "C" fn process_vm_readv(
    _pid: libc::pid_t,
    local: *const libc::iovec,
    _local_count: libc::c_ulong,
    remote: *const libc::iovec,
    _remote_count: libc::c_ulong,
    _flags: libc::c_ulong,
) -> isize {
    // SAFETY: the caller's promise, above.
    let (address, into) =
        unsafe { ((*remote).iov_base, std::slice::from_raw_parts_mut((*local).iov_base.cast(), (*local).iov_len)) };
    if copy(address as usize, into).is_none() {
        nix::Error::EFAULT.set();
        return -1;
    }
    into.len() as isize
}

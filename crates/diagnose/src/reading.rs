//! What one stack says by itself.

use crate::activity::{Activity, Call};
use crate::knowledge::{Role, Roles};
use crate::table::KnownFrame;
use whyhung_snapshot::FrameKind;

/// SIGILL, SIGABRT, SIGBUS, SIGFPE and SIGSEGV.
const FATAL_SIGNALS: [i32; 5] = [4, 6, 7, 8, 11];

/// Each way to wait. A frame that has two takes the first.
const WAITS: [(Role, Activity); 15] = [
    (Role::Gil, Activity::Gil),
    (Role::FileLock, Activity::FileLock),
    (Role::Lock, Activity::Lock),
    (Role::Stdin, Activity::Stdin),
    (Role::Accept, Activity::Accept),
    (Role::Socket, Activity::Socket),
    (Role::Write, Activity::PipeWrite),
    (Role::Sleep, Activity::Sleep),
    (Role::Join, Activity::Join),
    (Role::Child, Activity::Child),
    (Role::Condition, Activity::Wait),
    (Role::Pause, Activity::Wait),
    (Role::Poll, Activity::Wait),
    (Role::Read, Activity::Wait),
    (Role::Yield, Activity::Wait),
];

/// Positions count from the innermost frame.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub activity: Activity,
    /// What the frames outside the kernel say.
    pub in_user_space: Activity,
    /// What the thread is doing if the lock that it was caught at is only a passing one.
    pub enclosing: Option<Activity>,
    /// The call that the thread is in, as its programmer would name it.
    pub call: Option<usize>,
    /// The program's frame that made the call, or in which it crashed.
    pub site: Option<usize>,
    /// The kernel's frame that decided the activity.
    pub kernel_call: Option<usize>,
    pub kernel_frames: usize,
    /// How many frames lie outside the call.
    pub callers: usize,
    /// The roles of all frames, but for those that a forked process inherited.
    pub roles: Roles,
    /// A crash handler is on the stack.
    pub crashed: bool,
    /// It waits by spinning, so to be running is not to be working.
    pub spins: bool,
    /// It was caught copying or reducing a message.
    pub transfers: bool,
    /// Inside the allocator, the frame that waits for a lock which is not the allocator's own.
    pub foreign_lock: Option<usize>,
    /// Python builds its events and queues on locks, and only Python frames tell those from a real lock.
    pub vague_lock: bool,
}

impl Reading {
    pub fn of(frames: &[&KnownFrame]) -> Self {
        let kernel_frames = frames.iter().take_while(|frame| frame.frame.kind == FrameKind::Kernel).count();
        let (kernel, user) = frames.split_at(kernel_frames);
        let own = &user[..user.iter().position(|frame| frame.has(Role::ProcessStart)).unwrap_or(user.len())];
        let mut reading = read_user(own);
        reading.callers = reading.call.map_or(0, |call| user.len() - call - 1);
        reading.call = reading.call.map(|call| call + kernel_frames);
        reading.site = reading.site.map(|site| site + kernel_frames);
        reading.foreign_lock = reading.foreign_lock.map(|taker| taker + kernel_frames);
        (reading.kernel_frames, reading.in_user_space) = (kernel_frames, reading.activity);
        reading.roles = reading.roles.and(roles_of(kernel));
        if let Some((index, activity)) = read_kernel(kernel) {
            let says_more = activity >= Activity::Stopped
                || matches!(activity, Activity::FileLock | Activity::PipeWrite)
                || activity == Activity::GpuSync && reading.activity != Activity::Idle && reading.activity < activity
                || reading.activity == Activity::Compute;
            if says_more {
                (reading.activity, reading.kernel_call) = (activity, Some(index));
            }
        }
        if user.is_empty() {
            reading.call = reading.kernel_call.or(kernel.iter().position(|frame| !frame.has(Role::Runtime)));
        }
        reading
    }

    /// It is in start-up, and not in the loop that waits for other ranks.
    pub fn is_off_the_loop(&self) -> bool {
        self.activity == Activity::Exchange(Call::Startup)
            && !self.roles.meets(Roles::WAITS.and(Roles::of(&[Role::Polling])))
    }
}

fn roles_of(frames: &[&KnownFrame]) -> Roles {
    frames.iter().fold(Roles::default(), |roles, frame| roles.and(frame.meaning.roles))
}

fn wait_of(frame: &KnownFrame) -> Option<(Role, Activity)> {
    WAITS.into_iter().find(|&(role, _)| frame.has(role))
}

fn read_kernel(frames: &[&KnownFrame]) -> Option<(usize, Activity)> {
    // These hold whatever they are stuck in further inside.
    let outright = [
        (Role::CoreDump, Activity::CoreDump),
        (Role::FileLock, Activity::FileLock),
        (Role::Idle, Activity::Idle),
        (Role::Gpu, Activity::GpuSync),
    ];
    let found = |(role, activity)| Some((frames.iter().position(|frame| frame.has(role))?, activity));
    if let Some(found) = outright.into_iter().find_map(found) {
        return Some(found);
    }
    let causes = [
        (Role::Read, Activity::Wait),
        (Role::Oom, Activity::Oom),
        (Role::Fuse, Activity::Fuse),
        (Role::NetworkFs, Activity::NetworkFs),
        (Role::GpuDriver, Activity::GpuDriver),
        (Role::Reclaim, Activity::Reclaim),
        (Role::Stopped, Activity::Stopped),
    ];
    let (mut waits_for_semaphore, mut saw_semaphore) = (false, false);
    let mut innermost = true;
    let mut weak = None;
    for (index, frame) in frames.iter().enumerate().filter(|(_, frame)| !frame.has(Role::Runtime)) {
        // A semaphore is the address space's if the function that takes it is one that works on address spaces.
        if waits_for_semaphore && frame.has(Role::AddressSpace) || frame.has(Role::MmapLock) {
            return Some((index, Activity::MmapLock));
        }
        // A thread sleeps in the exit path itself only while another writes the core file.
        if innermost && frame.has(Role::Exit) {
            return Some((index, Activity::CoreDump));
        }
        // /proc leaves out the frames of the semaphore, and modules take it in functions of their own.
        if (innermost || saw_semaphore) && frame.has(Role::AddressSpace) {
            weak = weak.or(Some((index, Activity::MmapLock)));
        }
        if let Some(&(_, activity)) = causes.iter().find(|&&(role, _)| frame.has(role)) {
            return Some((index, activity));
        }
        let spin = frame.has(Role::Spin).then_some(Activity::KernelSpin);
        weak = weak.or(spin.or(wait_of(frame).map(|(_, activity)| activity)).map(|activity| (index, activity)));
        waits_for_semaphore = frame.has(Role::Semaphore);
        (innermost, saw_semaphore) = (false, saw_semaphore || waits_for_semaphore);
    }
    weak
}

/// The innermost frames, as far as they are a runtime's own.
struct Base {
    /// The outermost way to wait among them: `pthread_cond_wait` takes a mutex inside, and is no lock wait for that.
    wait: Option<(usize, Role, Activity)>,
    /// The first frame outside them, or their number.
    owner: usize,
}

impl Base {
    fn of(frames: &[&KnownFrame]) -> Self {
        let runtime = Roles::WAITS.and(Roles::of(&[Role::Runtime, Role::Output]));
        let mut wait = None;
        for (index, frame) in frames.iter().enumerate() {
            let unnamed = frame.name.is_none() && frame.meaning.roles.is_empty();
            if !(frame.meets(runtime) || unnamed && (wait.is_some() || !frame.is_program())) {
                return Self { wait, owner: index };
            }
            let settled = matches!(wait, Some((_, Role::Gil | Role::Write, _))) && !frame.has(Role::Gil);
            if let Some((role, activity)) = wait_of(frame).filter(|_| !settled) {
                wait = Some((index, role, activity));
            } else if frame.has(Role::Output) && wait.is_none() {
                wait = Some((index, Role::Output, Activity::PipeWrite));
            }
        }
        Self { wait, owner: frames.len() }
    }
}

fn read_user(frames: &[&KnownFrame]) -> Reading {
    let Base { wait, owner } = Base::of(frames);
    // Between `poll` and `getaddrinfo` lie frames that no list has. The call further out says what the wait is for.
    let telling = Roles::of(&[Role::Socket, Role::Stdin, Role::FileLock, Role::Gil]);
    let further_out = frames.iter().enumerate().skip(owner).find(|(_, frame)| frame.meets(telling));
    let wait = match (wait, further_out) {
        (Some((.., Activity::Wait | Activity::Sleep)), Some((index, frame))) => {
            wait_of(frame).map(|(role, activity)| (index, role, activity))
        }
        _ => wait,
    };
    let way = wait.map(|(_, role, _)| role);
    let roles = roles_of(frames);
    let mut reading = Reading {
        activity: wait.map_or(Activity::Compute, |(_, _, activity)| activity),
        call: (wait.map(|(index, ..)| index))
            .or_else(|| frames[..owner].iter().rposition(|frame| frame.name.is_some()).filter(|_| owner < frames.len()))
            .or_else(|| frames.iter().position(|frame| frame.name.is_some() || frame.is_program())),
        vague_lock: wait.is_some_and(|(index, role, _)| role == Role::Lock && frames[index].has(Role::Semaphore))
            && !frames.iter().any(|frame| frame.frame.kind == FrameKind::Python),
        roles,
        spins: way == Some(Role::Yield),
        ..Reading::default()
    };
    let signal = frames.iter().position(|frame| frame.is_signal());
    reading.crashed = roles.has(Role::Crash)
        || signal.is_some_and(|signal| match frames[signal].frame.signal {
            Some(number) => FATAL_SIGNALS.contains(&number),
            // A handler that stays for good, rather than one that met a lock, is taken for a crash handler.
            None => !matches!(way, Some(Role::Lock | Role::Gil | Role::Write | Role::FileLock)),
        });
    let handler = &frames[..frames.iter().position(|f| f.is_signal() || f.has(Role::Crash)).unwrap_or(frames.len())];
    let allocator = handler.iter().rposition(|frame| frame.has(Role::Allocator));
    let first_named = owner + frames[owner..].iter().take_while(|frame| frame.name.is_none()).count();
    let in_allocator = frames.iter().take(first_named + 1).any(|frame| frame.has(Role::Allocator));
    let held_up = matches!(way, Some(Role::Lock | Role::Sleep | Role::Yield | Role::Condition));

    if allocator.is_some() && held_up {
        (reading.activity, reading.call, reading.foreign_lock) =
            (Activity::AllocatorLock, allocator, (!in_allocator).then_some(first_named));
    } else if reading.crashed {
        reading.activity = Activity::CrashHandler;
    } else if allocator.is_some() && in_allocator {
        (reading.activity, reading.call) = (Activity::Allocating, allocator);
    } else if !matches!(way, Some(Role::Write | Role::Gil | Role::FileLock)) {
        read_pool(frames, owner, way, &mut reading);
    }
    // An MPI library may bring its own allocator, and a call to that is no call between ranks.
    let called_by_program = allocator.is_some_and(|call| frames.get(call + 1).is_none_or(|caller| caller.is_program()))
        && matches!(reading.activity, Activity::Allocating | Activity::AllocatorLock);
    if !reading.crashed && !called_by_program && reading.activity != Activity::Idle {
        read_library_call(frames, way, &mut reading);
    }

    let from = signal.filter(|_| reading.activity == Activity::CrashHandler).or(reading.call).unwrap_or(0);
    let outside = || frames.iter().enumerate().skip(from);
    let named_caller = |&(index, frame): &(usize, &&KnownFrame)| index > from && frame.name.is_some();
    let own = outside().find(|(_, frame)| frame.is_program() && frame.name.is_some());
    // A Python line says more than the glue, with no source, through which it made its call.
    let python = outside().find(|(_, frame)| frame.is_program() && frame.frame.kind == FrameKind::Python);
    let glue = !reading.crashed && own.is_some_and(|(_, frame)| frame.frame.line.is_none());
    reading.site = (python.filter(|_| glue).or(own))
        .or_else(|| outside().find(|(_, frame)| frame.is_program()))
        .or_else(|| {
            outside().filter(named_caller).find(|(_, frame)| {
                !frame.is_signal()
                    && (frame.has(Role::Idle) || !frame.meets(Roles::WAITS.and(Roles::of(&[Role::Runtime]))))
            })
        })
        .map(|(index, _)| index);
    reading
}

/// Tells a pool's idle worker, and a caller that waits for a pool, from a worker that runs the program's code.
fn read_pool(frames: &[&KnownFrame], owner: usize, way: Option<Role>, reading: &mut Reading) {
    let yields = way == Some(Role::Yield);
    if !yields && frames[..owner].iter().any(|frame| frame.is_program()) {
        return;
    }
    // Inside a pool, only the pool's own code yields the CPU.
    let yields_in_pool =
        frames.iter().position(|frame| frame.has(Role::Pool) || frame.has(Role::Idle)).filter(|_| yields);
    let owner = yields_in_pool.unwrap_or(owner);
    let of_pool = |frame: &KnownFrame| frame.meets(Roles::of(&[Role::Pool, Role::Polling, Role::Runtime]));
    let end = owner + frames[owner..].iter().take_while(|frame| of_pool(frame)).count();
    let pool = frames[..end].iter().rposition(|frame| frame.has(Role::Pool));
    let idle = frames.iter().take(end + 1).position(|frame| frame.has(Role::Idle));
    if let Some(idle) = idle.filter(|_| way != Some(Role::Sleep) || end > owner) {
        reading.spins |= frames[idle].frame.kind == FrameKind::Native;
        (reading.activity, reading.call) = (Activity::Idle, Some(idle));
    } else if pool.is_some() && way != Some(Role::Lock) {
        let own_thread = frames[..end].iter().all(|frame| frame.name.is_none() || !frame.has(Role::Pool));
        let idle = own_thread && end == frames.len();
        (reading.activity, reading.call) = (if idle { Activity::Idle } else { Activity::PoolWait }, pool);
        reading.spins = true;
    }
}

/// A call between ranks, to a GPU or for a batch is named by its outermost frame, whatever it does inside.
fn read_library_call(frames: &[&KnownFrame], way: Option<Role>, reading: &mut Reading) {
    let outermost = |roles: Roles| {
        let named = frames.iter().rposition(|frame| frame.meets(roles) && frame.name.is_some());
        named.or_else(|| frames.iter().rposition(|frame| frame.meets(roles)))
    };
    let roles = reading.roles;
    let in_gpu_for_mpi = roles.has(Role::Gpu) && roles.has(Role::Communication) && !roles.has(Role::GpuCommunication);
    let (activity, call) = if roles.meets(Roles::BETWEEN_RANKS) && !in_gpu_for_mpi {
        let named = outermost(Roles::CALLS);
        let kinds = [
            (Role::Finalize, Call::Finalize),
            (Role::Startup, Call::Startup),
            (Role::Collective, Call::Collective),
            (Role::Send, Call::Send),
            (Role::Receive, Call::Receive),
            (Role::Request, Call::Request),
        ];
        let kind = kinds
            .iter()
            .find(|kind| named.is_some_and(|named| frames[named].has(kind.0)))
            .map_or(Call::Unnamed, |kind| kind.1);
        let call = named.or_else(|| outermost(Roles::BETWEEN_RANKS));
        let inside = &frames[..call.unwrap_or(0)];
        let own_operator = inside.first().is_some_and(|frame| frame.is_program()) && !roles.has(Role::Polling);
        let is_copy = |(index, frame): (usize, &&KnownFrame)| {
            frame.has(Role::Transfer) && (index == 0 || !frame.has(Role::Runtime))
        };
        // An event loop copies its own tables at every turn, which is no message.
        let caller = inside.iter().find(|frame| !frame.has(Role::Transfer));
        let for_event_loop = inside.first().is_some_and(|frame| frame.has(Role::Transfer))
            && caller.is_some_and(|caller| caller.meets(Roles::of(&[Role::Runtime, Role::Poll])));
        let copies = inside.iter().enumerate().any(is_copy) && !for_event_loop;
        reading.transfers = way.is_none() && (copies || own_operator);
        (Activity::Exchange(kind), call)
    } else if roles.has(Role::Gpu) {
        (Activity::GpuSync, outermost(Roles::of(&[Role::Gpu])))
    } else if roles.has(Role::LoaderWait) && !roles.has(Role::LoaderWorker) {
        (Activity::LoaderWait, outermost(Roles::of(&[Role::LoaderWait])))
    } else {
        return;
    };
    // A library's own event thread: it was started by the library, and is in no call by name.
    let own_frames =
        Roles::WAITS.and(Roles::of(&[Role::Runtime, Role::Communication, Role::GpuCommunication, Role::Polling]));
    let only_own = frames.iter().all(|frame| {
        !frame.meets(Roles::CALLS) && (frame.meets(own_frames) || frame.name.is_none() && !frame.is_program())
    });
    if only_own && frames.last().is_some_and(|frame| frame.has(Role::Runtime)) && reading.activity <= Activity::Socket {
        (reading.activity, reading.spins) = (Activity::Idle, true);
        return;
    }
    let takes_locks_too = matches!(
        activity,
        Activity::GpuSync | Activity::LoaderWait | Activity::Exchange(Call::Startup | Call::Finalize)
    ) || roles.has(Role::GpuCommunication);
    let stands = match reading.activity {
        Activity::Gil | Activity::FileLock | Activity::AllocatorLock => true,
        Activity::Lock => !takes_locks_too,
        _ => false,
    };
    if stands {
        reading.enclosing = Some(activity);
    } else {
        reading.activity = activity;
    }
    reading.call = call;
}

//! What to do about each class. docs/reading-a-report.md says more.

use super::Finding;
use crate::Class;
use crate::activity::{Activity, Call};
use crate::merge::Merged;

pub fn next_step(job: &Merged, finding: &Finding) -> &'static str {
    let suspects_in = |call| finding.suspects.iter().any(|cohort| cohort.activity() == Activity::Exchange(call));
    match finding.class {
        Class::Progressing => {
            "Give it more time, or checkpoint it. If it should have finished, look for an endless loop at that line."
        }
        Class::SlowStraggler => "Give it more time, and find out why so much of the work falls to so few ranks.",
        Class::Sleeping => "Look at that line: find what the program is waiting for, and why it has not come.",
        Class::MutexDeadlock => {
            "Take these locks in the same order everywhere, and release each on every path, also before a fork."
        }
        Class::AllocatorLock => {
            "Look for heap corruption, or malloc in a signal handler or after fork. If a library has replaced the allocator, turn that off."
        }
        Class::GilDeadlock => "Release the GIL around the native call that waits while holding it.",
        Class::ThreadPoolSpin => {
            "Rerun with one thread (OMP_NUM_THREADS=1) to confirm. Do not fork after the pool has started."
        }
        Class::CrashHandlerFreeze => "Fix the crash, and make the handler exit so that the job fails at once.",
        Class::CoreDump => "Fix the crash. To end sooner, set `ulimit -c 0`, or write core files to a local disk.",
        Class::Stopped => {
            "Find what stopped it: a debugger, SIGSTOP, or a background read of a terminal. SIGCONT resumes it."
        }
        Class::PipeFull => "Make the reader drain the pipe while it waits, or send that output to a file.",
        Class::StdinWait => {
            "A batch job has nobody to answer. Pass the input as a file or an option, or redirect it from /dev/null."
        }
        Class::FileLock => {
            "Find the lock's holder. If it is gone, remove the stale lock file; give each job its own cache directory."
        }
        Class::SocketWait => {
            "Check that the peer is up and can be reached from compute nodes, and give the call a timeout."
        }
        Class::DataloaderHang => {
            "Rerun with num_workers=0 to see the error, or start the workers with `spawn` instead of `fork`."
        }
        Class::CollectiveMismatch if suspects_in(Call::Receive) => {
            "Find out why no rank sends the message that is being waited for."
        }
        Class::CollectiveMismatch if suspects_in(Call::Send) => {
            "Find out why no rank receives the message that is being sent."
        }
        Class::CollectiveMismatch => {
            "Every rank must make the same collective calls in the same order. Find the branch that only some take."
        }
        Class::RankDied => {
            "Look in that rank's output for why it ended. `srun --kill-on-bad-exit` ends such a job at once."
        }
        Class::MpiStall => {
            "Check that each send meets a receive, by peer and tag. If they do, try another transport and report the nodes."
        }
        Class::MpiStartupHang => {
            "Rerun it. If it repeats, check that the launcher's PMI matches the MPI library and that every rank starts."
        }
        Class::MpiFinalizeHang => {
            "The results are probably complete. Check for requests left open and for ranks that never finalize."
        }
        Class::GpuCollectiveHang => {
            "Rerun with NCCL_DEBUG=INFO, and check that all ranks make the same collectives with the same sizes."
        }
        Class::OomKill => "Ask for more memory, or use less.",
        Class::MemoryReclaimStall => {
            "Ask for more memory, or use less: the job spends its time fetching back evicted pages."
        }
        Class::NetworkFsHang => {
            "Tell the administrators: the server or the network to it is down. Rerun when it is back."
        }
        Class::FuseHang => {
            "Restart the mount's daemon, or have root abort its connection in /sys/fs/fuse/connections. Then rerun."
        }
        Class::MmapLock => {
            "Tell the administrators. The lock's holder is usually stuck on a filesystem, and the node may need a reboot."
        }
        Class::GpuSyncHang => {
            "Check the GPU for Xid errors. If it is healthy, look for an endless kernel with CUDA_LAUNCH_BLOCKING=1."
        }
        Class::GpuDriverWedge => {
            "Tell the administrators: the GPU needs a reset or the node a reboot. Rerun on another node."
        }
        Class::SoftLockup => {
            "Tell the administrators: this is a kernel bug. Until it is fixed, keep that program from making that call."
        }
        Class::Unknown if job.pasted() => {
            "Paste every thread of every rank, or run `whyhung snap --pid PID` on the live process."
        }
        Class::Unknown => "Read the stacks. `whyhung explain --all` on this report shows every frame.",
    }
}

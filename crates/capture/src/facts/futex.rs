//! Telling a mutex and a join from other futexes, by the layout that glibc gives them.

use super::Finder;
use crate::message::ThreadImage;
use libc::{
    FUTEX_LOCK_PI, FUTEX_LOCK_PI2, FUTEX_PRIVATE_FLAG, FUTEX_TID_MASK, FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAITERS,
};
use whyhung_snapshot::Wait;

/// What a waiter leaves in the lock word of an ordinary mutex.
const CONTENDED: u32 = 2;
const LARGEST_TID: u32 = 1 << 22;

impl Finder<'_> {
    pub(super) fn futex(
        &self,
        thread: &ThreadImage,
        address: u64,
        operation: i32,
        expected: u32,
        timed: bool,
    ) -> Option<Wait> {
        let private = operation & FUTEX_PRIVATE_FLAG != 0;
        let command = operation & libc::FUTEX_CMD_MASK;
        let locks = match command {
            FUTEX_LOCK_PI | FUTEX_LOCK_PI2 => true,
            FUTEX_WAIT => expected == CONTENDED || expected & FUTEX_WAITERS != 0,
            // Only `pthread_mutex_timedlock` locks with this. Condition variables and semaphores wait with it.
            FUTEX_WAIT_BITSET => timed && (expected == CONTENDED || expected & FUTEX_WAITERS != 0),
            libc::FUTEX_WAIT_REQUEUE_PI => false,
            _ => return None,
        };
        let owner = locks.then(|| self.subject.array(thread, address)).flatten().and_then(mutex_owner);
        let mutex = owner.and_then(|(owner, shared)| {
            let (owner, owner_exited) = match self.subject.tids.get(&owner) {
                Some(&tid) => (tid, false),
                // In a namespace, the id of a thread that is not listed cannot be translated or looked up.
                None if self.subject.tids.get(&thread.tid) != Some(&thread.tid) => (owner, (!shared).then_some(true)?),
                None if shared => (owner, !std::path::Path::new(&format!("/proc/{owner}")).exists()),
                None => (owner, self.files.entry(&format!("task/{owner}")).is_err()),
            };
            Some(Wait::Mutex { address, name: None, owner, owner_exited, timed })
        });
        // The kernel clears a thread's id when it ends, and wakes those who wait on that word.
        let joined = self
            .subject
            .tids
            .get(&expected)
            .filter(|tid| !private && **tid != thread.tid)
            .map(|&tid| Wait::Join { tid, timed });
        mutex.or(joined).or(Some(Wait::Futex { address, timed, in_shared_file: self.is_in_shared_file(address) }))
    }

    /// Anonymous shared memory shows as a file too, but only the process's own kin can have it.
    fn is_in_shared_file(&self, address: u64) -> bool {
        let Some(maps) = self.subject.maps else { return false };
        maps.at(address).is_some_and(|mapping| mapping.shared && maps.path(mapping) != "/dev/zero")
    }
}

/// The owner, and whether processes share the mutex, if every field is as a locked `pthread_mutex_t` has it.
/// The allocator's and stdio's locks wait in the same way, and have other things after their lock word.
fn mutex_owner(bytes: [u8; 40]) -> Option<(u32, bool)> {
    const RECURSIVE: u32 = 1;
    const ROBUST: u32 = 16;
    const INHERITS_PRIORITY: u32 = 32;
    const SHARED: u32 = 128;
    const KNOWN_BITS: u32 = 3 | ROBUST | INHERITS_PRIORITY | SHARED | 256 | 512;
    let [lock, count, owner, users, kind] = std::array::from_fn(|at| u32::from_le_bytes(bytes.as_chunks().0[at]));
    let fits = if kind & (ROBUST | INHERITS_PRIORITY) != 0 {
        lock & FUTEX_TID_MASK == owner
    } else {
        lock == CONTENDED && (count > 0) == (kind & 3 == RECURSIVE) && bytes[24..] == [0; 16]
    };
    let plausible = kind & !KNOWN_BITS == 0 && (1..=LARGEST_TID).contains(&owner) && (1..=LARGEST_TID).contains(&users);
    (fits && plausible).then_some((owner, kind & SHARED != 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner(words: [u32; 10]) -> Option<(u32, bool)> {
        mutex_owner(words.map(u32::to_le_bytes).as_flattened().try_into().unwrap())
    }

    #[test]
    fn only_a_locked_mutex_has_an_owner() {
        assert_eq!(owner([2, 0, 77, 1, 0, 0, 0, 0, 0, 0]), Some((77, false)));
        assert_eq!(owner([2, 3, 77, 1, 129, 0, 0, 0, 0, 0]), Some((77, true)));
        assert_eq!(owner([FUTEX_WAITERS | 77, 1, 77, 1, 144, 0, 5, 6, 7, 8]), Some((77, true)));
        // A malloc arena with fast chunks, a stdio lock, and a mutex that has just been released.
        assert_eq!(owner([2, 0, 1, 0, 0, 0, 0, 0, 0, 0]), None);
        assert_eq!(owner([2, 1, 0x1234_56c0, 0x7f00, 0, 0, 0, 0, 0, 0]), None);
        assert_eq!(owner([0, 0, 77, 1, 0, 0, 0, 0, 0, 0]), None);
    }
}

//! Memory that the sampler and the analyst share, so that a stack is copied once, into pages that are already there.

use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

const SLOTS: usize = 16;
pub const SLOT_BYTES: usize = 4 << 20;
/// The first page has a flag for each slot, which is set while the slot is in use.
const FLAG_BYTES: usize = 4096;
const BYTES: NonZeroUsize = NonZeroUsize::new(FLAG_BYTES + SLOTS * SLOT_BYTES).expect("it is not empty");

/// Made before the workers are forked. A page takes memory only once it is written.
pub struct Shelf(NonNull<c_void>);

// SAFETY: the flags are atomic, and give each slot one holder at a time.
unsafe impl Send for Shelf {}
// SAFETY: as above.
unsafe impl Sync for Shelf {}

impl Shelf {
    pub fn new() -> Option<Arc<Self>> {
        let (access, flags) =
            (ProtFlags::PROT_READ | ProtFlags::PROT_WRITE, MapFlags::MAP_SHARED | MapFlags::MAP_NORESERVE);
        // SAFETY: it maps fresh memory at an address of the kernel's choice.
        unsafe { mmap_anonymous(None, BYTES, access, flags) }.ok().map(|start| Arc::new(Self(start)))
    }

    fn flags(&self) -> &[AtomicBool; SLOTS] {
        // SAFETY: they lie at the start of the mapping, which begins zeroed and lives as long as `self`.
        unsafe { self.0.cast().as_ref() }
    }

    /// The lowest free slot, whose pages are the likeliest to be there.
    pub fn claim(self: &Arc<Self>) -> Option<Slot> {
        let number = self.flags().iter().position(|taken| !taken.swap(true, Ordering::Acquire))?;
        Some(Slot { shelf: self.clone(), number, ours: true })
    }

    /// Takes the slot that [`Slot::hand_over`] gave up.
    pub fn take(self: &Arc<Self>, number: usize) -> Option<Slot> {
        (number < SLOTS).then(|| Slot { shelf: self.clone(), number, ours: true })
    }
}

impl Drop for Shelf {
    fn drop(&mut self) {
        // SAFETY: every slot holds the shelf, so none is left.
        let _ = unsafe { munmap(self.0, BYTES.get()) };
    }
}

pub struct Slot {
    shelf: Arc<Shelf>,
    number: usize,
    ours: bool,
}

impl Slot {
    pub fn hand_over(mut self) -> usize {
        self.ours = false;
        self.number
    }

    fn start(&self) -> *mut u8 {
        self.shelf.0.as_ptr().cast::<u8>().wrapping_add(FLAG_BYTES + self.number * SLOT_BYTES)
    }
}

impl Deref for Slot {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the slot lies within the mapping, and has no other holder.
        unsafe { std::slice::from_raw_parts(self.start(), SLOT_BYTES) }
    }
}

impl DerefMut for Slot {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above. The sampler only has the kernel write here, so a rogue analyst cannot mislead it.
        unsafe { std::slice::from_raw_parts_mut(self.start(), SLOT_BYTES) }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if self.ours {
            self.shelf.flags()[self.number].store(false, Ordering::Release);
        }
    }
}

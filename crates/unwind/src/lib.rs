//! Walks native stacks and names their frames.
//!
//! This crate makes no system call: files arrive as a [`Source`], and a process as a [`Target`]. Both are the job's
//! and may hold anything, so damage ends one walk or leaves one frame without a name. Files are read in pieces and
//! never mapped, because a mapped file that shrinks or fails kills its reader.

#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
mod arch;
mod cfi;
mod debug_file;
mod demangle;
mod elf;
mod guess;
mod lines;
mod paged;
mod registers;
mod symbols;
mod walk;

pub use arch::{CALLEE_SAVED, SIGNAL_MASK_AND_INFO};
pub use cfi::Module;
pub use debug_file::{Opener, find_debug_file, find_supplement};
pub use elf::{Elf, Source};
pub use lines::{SourceFrame, source_frames};
pub use registers::Registers;
pub use symbols::{Lookup, names};
pub use walk::{Code, MAX_FRAMES, Step, Target, Walk, walk};

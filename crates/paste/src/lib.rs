//! Reads pasted debugger and kernel-log text as snapshots.

mod events;

pub use events::kernel_events;

//! Reads pasted debugger and kernel-log text as snapshots.

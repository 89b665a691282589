//! Merges snapshots and says why the job hung.

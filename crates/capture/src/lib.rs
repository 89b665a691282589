//! Reads processes, stacks and cgroup memory into a snapshot.

//! The rules that need many nodes, long waits or hardware, on made-up snapshots.

mod causes;
mod made_up;
mod stillness;

//! whyhung under HTCondor: a job wrapper that supervises the job and speaks Chirp to its starter.
//!
//! The wrapper runs as the job's user and has no say in the queue. It asks for a hold or a release by setting job
//! attributes, and the policy in `share/condor/submit.conf` acts on them.

mod ad;
mod attributes;
mod cgroup;
mod chirp;
mod delivery;
pub mod doctor;
mod home;
mod job;
mod output_line;
mod watch;
mod wrapper;

pub use wrapper::wrap;

//! Puts reports in the job's directory, the spool and syslog.
//!
//! Whatever touches a job's directory can block and must run as the job's user: call it in a worker.

pub mod array;
pub mod job_output;
pub mod older_job;
mod private_dir;
mod record;
pub mod report_directory;
pub mod spool;
pub mod syslog;

pub use private_dir::{PrivateDir, write_whole};
pub use record::{Finding, Record};

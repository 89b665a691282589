//! HTCondor's `USER_JOB_WRAPPER`.

fn main() -> std::process::ExitCode {
    whyhung_condor::wrap(std::env::args_os().collect())
}

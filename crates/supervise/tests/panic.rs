//! A bug in the report must not cancel the timeout.

use std::process::Command;
use std::time::Duration;
use whyhung_snapshot::{Ending, Snapshot};
use whyhung_supervise::{Observer, Options, Outcome, supervise};

struct Faulty;

impl Observer for Faulty {
    fn snapshot(&mut self, _: Snapshot) {
        std::panic::resume_unwind(Box::new("a bug"));
    }
}

fn main() {
    // The command inherits this, so only the SIGKILL that follows the timeout ends it early.
    // SAFETY: it installs no handler.
    unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
    let mut command = Command::new("sleep");
    command.arg("60");
    let moment = Duration::from_millis(100);
    let options = Options { timeout: Some(moment), kill_after: moment, ..Options::default() };
    let outcome = supervise(command, &options, &mut Faulty).unwrap();
    assert_eq!(outcome, Outcome { ending: Ending::Signal(libc::SIGKILL), timed_out: true });
}

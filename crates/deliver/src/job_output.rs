//! The files that a job's output goes to.

use nix::fcntl::OFlag;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};
use whyhung_report::{Report, Verdict};
use whyhung_snapshot::text::plain;

/// Never creates a file, follows a link that has taken the file's place, or waits on a FIFO.
fn open(path: &Path, options: &mut OpenOptions) -> io::Result<(File, u64)> {
    let file = options.read(true).custom_flags((OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits()).open(path)?;
    let found = file.metadata()?;
    if found.is_file() { Ok((file, found.len())) } else { Err(io::Error::other("it is not a regular file")) }
}

/// The one line that a job's output gets. `place` says where the report is.
pub fn verdict_line(report: &Report, place: &str) -> String {
    let Verdict { class, confidence, summary, .. } = &report.verdict;
    let action = report.requeue.action.as_ref().map(|action| format!(" The job was {action}.")).unwrap_or_default();
    format!("whyhung: {class} ({confidence} confidence). {summary}{action} {place}")
}

/// Whether the process can still begin a write. One that has been sent SIGKILL cannot, however long it lingers.
pub fn can_write(pid: u32) -> bool {
    let Ok(status) = procfs::process::Process::new(pid as i32).and_then(|process| process.status()) else {
        return Path::new(&format!("/proc/{pid}")).exists();
    };
    let is_killed = status.shdpnd & (1 << (nix::libc::SIGKILL - 1)) != 0;
    let is_zombie = status.state.starts_with('Z') && status.threads <= 1;
    !is_killed && !is_zombie
}

/// Whether none of `processes` can write. Those that a signal is ending get a second.
pub fn await_no_writer(processes: impl Fn() -> Vec<u32>) -> bool {
    let deadline = Instant::now() + Duration::from_secs(1);
    while processes().into_iter().any(can_write) {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    true
}

/// Appends `line` on a line of its own. Call it only when nothing can write to the file any more.
pub fn append_line(path: &Path, line: &str) -> io::Result<()> {
    let (mut file, length) = open(path, File::options().append(true))?;
    let mut last = *b"\n";
    file.read_at(&mut last, length.saturating_sub(1))?;
    let start = if last == *b"\n" { "" } else { "\n" };
    file.write_all(format!("{start}{}\n", plain(line)).as_bytes())?;
    Ok(nix::unistd::close(file)?)
}

/// What follows byte `from`, cut to its last few kilobytes.
pub fn tail(path: &Path, from: u64) -> io::Result<String> {
    const MOST: u64 = 4096;
    let (file, length) = open(path, &mut File::options())?;
    let start = from.clamp(length.saturating_sub(MOST), length);
    let mut bytes = vec![0; (length - start) as usize];
    file.read_exact_at(&mut bytes, start)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_line_stands_alone_and_stays_one_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        append_line(file.path(), "first").unwrap();
        File::options().append(true).open(file.path()).unwrap().write_all(b"50%").unwrap();
        append_line(file.path(), "a\nb").unwrap();
        assert_eq!(tail(file.path(), 0).unwrap(), "first\n50%\na\\nb\n");
    }
}

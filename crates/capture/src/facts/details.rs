//! What is read once for each process: its program, command line, rank and open files.

use super::{Subject, Tables, mounts, rank};
use crate::kernel_file::{Directory, number, value};
use crate::limits::DETAIL_BYTES;
use crate::message::{Details, gap, gap_from};
use crate::patience::{Resource, patiently};
use std::ffi::CString;
use std::io;
use whyhung_snapshot::{Gap, OpenFile};

const MAX_COMMAND_BYTES: u64 = 4096;
const MAX_ENVIRONMENT_BYTES: u64 = 8 << 20;
const MAX_FILES: usize = 4096;
/// What an open file or a word of a command line takes to keep, beside its text.
const ENTRY_BYTES: usize = 64;

pub fn details(subject: &Subject<'_>, tables: &mut Tables) -> (Details, Vec<Gap>) {
    let pid = subject.image.pid;
    let (mut details, mut gaps) = (Details { pid, ..Details::default() }, Vec::new());
    let readable = subject.image.readable;
    let left = DETAIL_BYTES.saturating_sub(tables.detail_bytes);
    let of_process = subject.patiently(move |files| {
        // Both lie in its memory.
        let read = |name, limit| if readable { files.bytes(name, limit).unwrap_or_default() } else { Vec::new() };
        Ok((
            files.link("exe").ok(),
            read("cmdline", MAX_COMMAND_BYTES),
            read("environ", MAX_ENVIRONMENT_BYTES),
            descriptors(files, left),
        ))
    });
    let (exe, command, environment, (open, unlisted)) = match of_process {
        Ok(read) => read,
        Err(error) if error.kind() == io::ErrorKind::TimedOut => {
            return (details, vec![gap_from(Some(pid), "command line, rank and files", &error)]);
        }
        Err(_) => return (details, gaps),
    };
    details.exe = exe.map(|exe| exe.to_string_lossy().into_owned());
    if let Some(last) = command.iter().rposition(|&byte| byte != 0) {
        details.command =
            command[..=last].split(|&byte| byte == 0).map(|word| String::from_utf8_lossy(word).into_owned()).collect();
    }
    (details.rank, details.world_size) = rank::of(&environment, subject.image.step.as_deref());
    if left == 0 {
        (details.exe, details.command) = (None, Vec::new());
        gaps.push(gap(pid, "command line and open files", "those of the other processes fill a capture's budget"));
    } else if unlisted > 0 {
        gaps.push(gap(pid, "some open files", "a capture lists only so many"));
    }
    tables.detail_bytes += details.command.iter().chain(&details.exe).map(|word| cost_of(word)).sum::<usize>();
    for (mut file, info) in open {
        if value(&info, "lock").is_some() {
            details.locked.push(file.path.clone());
        }
        if file.writable && file.path.starts_with('/') && !file.path.starts_with("/dev/") {
            file.modified_ago_s = attributes(subject.image.live_tid, file.fd, &info).ok().and_then(modified_ago_s);
        }
        if is_on_filesystem(&file.path) {
            file.mount = tables.mount_of(subject.image.live_tid, &info).filter(|mount| !mounts::is_local(mount));
        }
        let mount = file.mount.iter().flat_map(|mount| [&mount.point, &mount.filesystem, &mount.source]);
        tables.detail_bytes += mount.chain([&file.path]).map(|text| cost_of(text)).sum::<usize>();
        details.files.push(file);
        if tables.detail_bytes >= DETAIL_BYTES {
            break;
        }
    }
    (details, gaps)
}

/// Whether it is more than one of the devices that nearly every process has open.
fn is_on_filesystem(path: &str) -> bool {
    path.starts_with('/') && path != "/dev/null" && !path.starts_with("/dev/pts/")
}

fn cost_of(text: &str) -> usize {
    ENTRY_BYTES + text.len()
}

/// The open files, each with its `fdinfo`, and how many were left out.
///
/// One process gets a small part of the bytes that are `left`, so that it cannot crowd out those that come after it.
fn descriptors(files: &Directory, left: usize) -> (Vec<(OpenFile, String)>, usize) {
    let fds = files.numbers_in("fd");
    let (mut open, mut spent) = (Vec::new(), 0);
    for (index, &fd) in fds.iter().enumerate() {
        if index == MAX_FILES || spent >= left / 16 {
            return (open, fds.len() - index);
        }
        if let Some((file, info)) = descriptor(files, fd) {
            spent += cost_of(&file.path);
            open.push((file, info));
        }
    }
    (open, 0)
}

fn descriptor(files: &Directory, fd: u32) -> Option<(OpenFile, String)> {
    let path = files.link(&format!("fd/{fd}")).ok()?.to_string_lossy().into_owned();
    let (mut info, mut writable) = (String::new(), true);
    if is_on_filesystem(&path) {
        info = files.head(&format!("fdinfo/{fd}")).ok()?;
        let flags = value(&info, "flags").and_then(|flags| i32::from_str_radix(flags, 8).ok());
        writable = flags.is_none_or(|flags| flags & libc::O_ACCMODE != libc::O_RDONLY);
    } else if path.starts_with('/') || path.starts_with("pipe:") {
        // The link's own mode says as much, and is cheaper to get.
        writable = files.entry(&format!("fd/{fd}")).ok()?.st_mode & libc::S_IWUSR != 0;
    }
    Some((OpenFile { fd, path, writable, ..OpenFile::default() }, info))
}

/// What the kernel remembers of an open file. Not every filesystem obeys the request to leave its server alone.
pub(super) fn attributes(tid: u32, fd: u32, fdinfo: &str) -> io::Result<libc::statx> {
    let path = CString::new(format!("/proc/{tid}/fd/{fd}"))?;
    patiently(Resource::Mount { id: number(fdinfo, "mnt_id").unwrap_or(0) }, move || {
        let wanted = libc::STATX_TYPE | libc::STATX_MTIME | libc::STATX_INO;
        // SAFETY: all zeros is a valid `statx`, the path is a C string, and the kernel writes only to `found`.
        unsafe {
            let mut found: libc::statx = std::mem::zeroed();
            match libc::statx(libc::AT_FDCWD, path.as_ptr(), libc::AT_STATX_DONT_SYNC, wanted, &mut found) {
                0 => Ok(found),
                _ => Err(io::Error::last_os_error()),
            }
        }
    })
}

fn modified_ago_s(file: libc::statx) -> Option<u64> {
    let now = whyhung_snapshot::Time::now().0 / 1000;
    (u32::from(file.stx_mode) & libc::S_IFMT == libc::S_IFREG)
        .then(|| now.saturating_sub(file.stx_mtime.tv_sec).max(0) as u64)
}

//! A process's `mountinfo`.

use std::path::Path;
use whyhung_snapshot::Mount;

pub struct Entry {
    pub id: u32,
    /// The directory of the filesystem that shows at the mount point.
    pub root: String,
    /// The filesystem's own options.
    pub options: String,
    pub mount: Mount,
}

pub fn parse(mountinfo: &str) -> Vec<Entry> {
    let entry = |line: &str| {
        let (place, filesystem) = line.split_once(" - ")?;
        let (mut place, mut filesystem) = (place.split(' ').map(unescape), filesystem.split(' ').map(unescape));
        let (id, root, point) = (place.next()?.parse().ok()?, place.nth(2)?, place.next()?);
        let mount = Mount { point, filesystem: filesystem.next()?, source: filesystem.next()? };
        Some(Entry { id, root, options: filesystem.next()?, mount })
    };
    mountinfo.lines().filter_map(entry).collect()
}

fn unescape(field: &str) -> String {
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\043", "#"), ("\\134", "\\")];
    if field.contains('\\') {
        escapes.iter().fold(field.to_owned(), |text, (from, to)| text.replace(from, to))
    } else {
        field.to_owned()
    }
}

/// The mount that `path` lies in, going by its text. Of two at one point, the later covers the earlier.
pub fn holding<'a>(mounts: &'a [Entry], path: &Path) -> Option<&'a Entry> {
    mounts.iter().filter(|entry| path.starts_with(&entry.mount.point)).max_by_key(|entry| entry.mount.point.len())
}

/// Whether the filesystem answers without a server or a daemon. One that is not known does not.
pub fn is_local(mount: &Mount) -> bool {
    const LOCAL: [&str; 13] = [
        "btrfs", "cgroup", "cgroup2", "devpts", "devtmpfs", "ext4", "overlay", "proc", "rootfs", "squashfs", "sysfs",
        "tmpfs", "xfs",
    ];
    LOCAL.contains(&&*mount.filesystem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_lies_in_the_deepest_and_latest_mount() {
        let mounts = parse(
            "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n\
             2 1 0:40 / /my\\040home rw shared:1 - autofs auto.home rw\n\
             3 2 0:41 / /my\\040home rw master:2 shared:3 - nfs4 server:/export rw,hard\n",
        );
        let source = |path: &str| holding(&mounts, path.as_ref()).unwrap().mount.source.clone();
        assert_eq!([source("/my home/a"), source("/my homes")], ["server:/export", "/dev/sda1"]);
    }
}

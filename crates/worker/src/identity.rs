//! The user that a worker becomes.

use nix::unistd::{Gid, Uid, setgroups, setresgid, setresuid};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    /// As the job has them. Looking them up could block on a directory service.
    pub groups: Vec<u32>,
}

impl Identity {
    /// Gives up root for good. An ordinary user can only become who they already are.
    pub fn assume(&self) -> nix::Result<()> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        if Uid::effective().is_root() {
            setgroups(&self.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
            setresgid(gid, gid, gid)?;
        }
        setresuid(uid, uid, uid)?;
        // The worker still has root's memory and handles, which its new owner must not reach.
        nix::sys::prctl::set_dumpable(false)
    }
}

//! The few SPANK calls that the plugin makes.

use std::ffi::{CStr, CString, c_char, c_int};

#[allow(non_camel_case_types, dead_code)]
pub mod sys {
    include!(concat!(env!("OUT_DIR"), "/spank.rs"));
}

/// The handle of the hook that is running.
#[derive(Clone, Copy)]
pub struct Spank(pub sys::spank_t);

pub fn in_slurmstepd() -> bool {
    // SAFETY: it takes no argument and works in every context.
    unsafe { sys::spank_context() == sys::S_CTX_REMOTE }
}

/// Writes to slurmd's log. An error would go to the job's output too.
pub fn log(message: &str) {
    let text = CString::new(message).unwrap_or_default();
    // SAFETY: the format takes exactly one string.
    unsafe { sys::slurm_info(c"whyhung: %s".as_ptr(), text.as_ptr()) };
}

/// Writes to the terminal of whoever ran `sbatch`, `srun` or `salloc`.
pub fn tell_user(message: &str) {
    let text = CString::new(message).unwrap_or_default();
    // SAFETY: the format takes exactly one string.
    unsafe { sys::slurm_error(c"%s".as_ptr(), text.as_ptr()) };
}

impl Spank {
    /// For an item that is one 32-bit number.
    pub fn number(self, item: sys::spank_item) -> Option<u32> {
        let mut value = 0u32;
        // SAFETY: Slurm writes one 32-bit number through the pointer.
        (unsafe { sys::spank_get_item(self.0, item, &raw mut value) } == 0).then_some(value)
    }

    pub fn groups(self) -> Vec<libc::gid_t> {
        let (mut groups, mut count): (*const libc::gid_t, c_int) = (std::ptr::null(), 0);
        // SAFETY: this item takes a place for an array and one for its length.
        unsafe { sys::spank_get_item(self.0, sys::S_JOB_SUPPLEMENTARY_GIDS, &raw mut groups, &raw mut count) };
        if groups.is_null() {
            return Vec::new();
        }
        // SAFETY: Slurm keeps the array for the life of the step.
        unsafe { std::slice::from_raw_parts(groups, count.max(0) as usize) }.to_vec()
    }

    /// The first word of the step's command.
    pub fn program(self) -> Option<Vec<u8>> {
        let (mut count, mut words): (c_int, *const *const c_char) = (0, std::ptr::null());
        // SAFETY: this item takes a place for a length and one for an array.
        unsafe { sys::spank_get_item(self.0, sys::S_JOB_ARGV, &raw mut count, &raw mut words) };
        // SAFETY: the array ends with a null pointer, so it has a first entry.
        let first = *unsafe { words.as_ref() }?;
        // SAFETY: an entry that is not null is a C string.
        (!first.is_null()).then(|| unsafe { CStr::from_ptr(first) }.to_bytes().to_vec())
    }

    /// A variable of the job's environment, which is the user's to forge.
    pub fn variable(self, name: &CStr) -> Option<Vec<u8>> {
        let mut value = vec![0u8; 16 << 10];
        // SAFETY: the pointer and length are those of `value`.
        let status =
            unsafe { sys::spank_getenv(self.0, name.as_ptr(), value.as_mut_ptr().cast(), value.len() as c_int) };
        Some(CStr::from_bytes_until_nul(&value).ok().filter(|_| status == 0)?.to_bytes().to_vec())
    }
}

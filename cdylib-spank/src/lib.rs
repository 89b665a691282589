//! The SPANK plugin. It lives in a root daemon, so it only passes facts to the watcher and waits a bounded time
//! for it. Every hook succeeds whatever happens: a failed hook would fail the job.

mod gate;
mod launch;
mod link;
mod options;
mod spank;
mod step;

use spank::{Spank, sys};
use std::ffi::{c_char, c_int};

#[unsafe(export_name = "plugin_name")]
static NAME: [u8; 8] = *b"whyhung\0";
#[unsafe(export_name = "plugin_type")]
static TYPE: [u8; 6] = *b"spank\0";
#[unsafe(export_name = "plugin_version")]
static VERSION: u32 = sys::SLURM_VERSION_NUMBER;

macro_rules! hooks {
    ($($symbol:ident => $hook:path,)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $symbol(handle: sys::spank_t, _: c_int, _: *mut *mut c_char) -> c_int {
            let _ = std::panic::catch_unwind(|| $hook(Spank(handle)));
            0
        }
    )*};
}

hooks! {
    slurm_spank_init => options::register,
    slurm_spank_init_post_opt => step::begin,
    slurm_spank_task_post_fork => step::task_started,
    slurm_spank_task_init => step::in_task,
    slurm_spank_task_exit => step::task_ended,
    slurm_spank_exit => step::end,
}

//! The `--whyhung*` options of `sbatch`, `srun` and `salloc`.

use crate::spank::{self, Spank, sys};
use std::ffi::{CStr, c_char, c_int};
use std::sync::Mutex;
use whyhung_settings::Stall;

struct JobOption {
    name: &'static CStr,
    value: Option<&'static CStr>,
    help: &'static CStr,
    check: fn(&str) -> Result<(), String>,
}

const OPTIONS: [JobOption; 4] = [
    JobOption {
        name: c"whyhung",
        value: Some(c"off"),
        help: c"[whyhung] Leave this job or step alone.",
        check: |value| if matches!(value, "off" | "on") { Ok(()) } else { Err("expected `off` or `on`".into()) },
    },
    JobOption {
        name: c"whyhung-dir",
        value: Some(c"DIR"),
        help: c"[whyhung] Put whyhung-JOB/ in DIR, not in the working directory.",
        check: |value| if value.is_empty() { Err("expected a directory".into()) } else { Ok(()) },
    },
    JobOption {
        name: c"whyhung-requeue",
        value: None,
        help: c"[whyhung] Requeue the job if it hangs and a rerun would help.",
        check: |_| Ok(()),
    },
    JobOption {
        name: c"whyhung-stall",
        value: Some(c"DURATION[,end]"),
        help: c"[whyhung] Look for a hang after DURATION without output; with ,end also end a hung job.",
        check: |value| value.parse::<Stall>().map(drop),
    },
];

static GIVEN: Mutex<[Option<Vec<u8>>; OPTIONS.len()]> = Mutex::new([const { None }; OPTIONS.len()]);

pub fn register(spank: Spank) {
    for (index, option) in OPTIONS.iter().enumerate() {
        let mut description = sys::spank_option {
            name: option.name.as_ptr().cast_mut(),
            arginfo: option.value.map_or(std::ptr::null_mut(), |value| value.as_ptr().cast_mut()),
            usage: option.help.as_ptr().cast_mut(),
            has_arg: option.value.is_some().into(),
            val: index as c_int,
            cb: Some(on_option),
        };
        // SAFETY: Slurm copies the description and changes none of it.
        unsafe { sys::spank_option_register(spank.0, &mut description) };
    }
}

/// A bad value is refused when the job is submitted. On the node it is too late to refuse, so it is dropped.
unsafe extern "C" fn on_option(index: c_int, value: *const c_char, remote: c_int) -> c_int {
    // SAFETY: Slurm passes a C string, or null for an option that takes no value.
    let value = if value.is_null() { c"" } else { unsafe { CStr::from_ptr(value) } };
    let accepted = std::panic::catch_unwind(|| {
        let (option, text) = (&OPTIONS[index as usize], value.to_string_lossy());
        match ((option.check)(&text), GIVEN.try_lock()) {
            (Ok(()), Ok(mut given)) => given[index as usize] = Some(value.to_bytes().to_vec()),
            (Err(why), _) if remote == 0 => {
                spank::tell_user(&format!("--{}={text}: {why}", option.name.to_string_lossy()));
                return false;
            }
            _ => {}
        }
        true
    });
    if accepted.unwrap_or(true) { 0 } else { -1 }
}

/// The name and value of each option that the step was given.
pub fn given() -> Vec<(&'static str, Vec<u8>)> {
    let values = GIVEN.try_lock().map(|given| given.clone()).unwrap_or_default();
    OPTIONS.iter().zip(values).filter_map(|(option, value)| Some((option.name.to_str().ok()?, value?))).collect()
}

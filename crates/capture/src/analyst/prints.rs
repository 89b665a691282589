//! Hashes that tell a frame that is still in one call from one that has returned and made the same call again.

use super::walker::View;
use crate::look::FramePrint;
use std::hash::{DefaultHasher, Hash, Hasher};
use whyhung_unwind::{CALLEE_SAVED, Step};

/// Of a larger frame, this much is hashed at each end, where compilers put scalars.
const END_BYTES: u64 = 8 << 10;

/// Outermost first.
pub fn of(steps: &[Step], view: &mut View<'_>) -> Vec<FramePrint> {
    let mut prints = Vec::with_capacity(steps.len());
    for (index, step) in steps.iter().enumerate().rev() {
        let (registers, mut hasher) = (&step.registers, DefaultHasher::new());
        (registers.pc(), registers.sp()).hash(&mut hasher);
        if let Some(caller) = steps.get(index + 1).filter(|_| !step.signal_trampoline) {
            let (low, high) = (registers.sp(), caller.registers.sp());
            let low_end = high.min(low.saturating_add(END_BYTES));
            for (mut at, end) in [(low, low_end), (high.saturating_sub(END_BYTES).max(low_end), high)] {
                while at < end
                    && let bytes @ [_, ..] = view.bytes_from(at)
                {
                    let bytes = &bytes[..bytes.len().min((end - at) as usize)];
                    hasher.write(bytes);
                    at += bytes.len() as u64;
                }
            }
        }
        // A frame that was stopped between two calls may keep its loop's counter in any register.
        let all = registers.values().map(|values| values.iter().fold(0, |all: u64, value| all.rotate_left(7) ^ value));
        let known = std::array::from_fn(|at| {
            CALLEE_SAVED.get(at).map_or(all, |&number| registers.get(number)).map_or(0, short)
        });
        prints.push(FramePrint(hasher.finish(), known));
    }
    prints
}

/// Never zero.
fn short(value: u64) -> u16 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    ((value.wrapping_mul(ODD) >> 48) as u16).max(1)
}

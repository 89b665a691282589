//! Hashes that tell a frame that is still in one call from one that has returned and made the same call again.

use super::walker::View;
use crate::facts::Subject;
use crate::look::FramePrint;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use whyhung_unwind::{CALLEE_SAVED, Step};

/// Of a larger frame, this much is hashed at each end, where compilers put scalars.
const FRAME_END_BYTES: u64 = 8 << 10;
/// Likewise of a program's global variables, which can take gigabytes.
const GLOBALS_END_BYTES: u64 = 32 << 10;

fn ends(Range { start, end }: Range<u64>, length: u64) -> [Range<u64>; 2] {
    let first_end = end.min(start.saturating_add(length));
    [start..first_end, end.saturating_sub(length).max(first_end)..end]
}

/// Of the program's own file, and not of its libraries: those count their own spins.
pub fn of_globals(subject: &Subject<'_>) -> Option<u64> {
    let mut hasher = DefaultHasher::new();
    for part in subject.maps?.program_data().flat_map(|data| ends(data.start..data.end, GLOBALS_END_BYTES)) {
        hasher.write(&subject.read_live(part.start, (part.end - part.start) as usize)?);
    }
    Some(hasher.finish())
}

/// Outermost first.
pub fn of(steps: &[Step], view: &mut View<'_>) -> Vec<FramePrint> {
    let mut prints = Vec::with_capacity(steps.len());
    for (index, step) in steps.iter().enumerate().rev() {
        let (registers, mut hasher) = (&step.registers, DefaultHasher::new());
        (registers.pc(), registers.sp()).hash(&mut hasher);
        if let Some(caller) = steps.get(index + 1).filter(|_| !step.signal_trampoline) {
            for Range { start: mut at, end } in ends(registers.sp()..caller.registers.sp(), FRAME_END_BYTES) {
                while at < end
                    && let bytes @ [_, ..] = view.bytes_from(at)
                {
                    let bytes = &bytes[..bytes.len().min((end - at) as usize)];
                    hasher.write(bytes);
                    at += bytes.len() as u64;
                }
            }
        }
        // A frame that was caught between two calls may keep its loop's counter in any register.
        let all = registers.values().map(|values| values.iter().fold(0, |all: u64, value| all.rotate_left(7) ^ value));
        let known = std::array::from_fn(|at| {
            CALLEE_SAVED.get(at).map_or(all, |&number| registers.get(number)).map_or(0, short)
        });
        prints.push(FramePrint { pc: registers.pc(), hash: hasher.finish(), registers: known });
    }
    prints
}

/// Never zero.
fn short(value: u64) -> u16 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    ((value.wrapping_mul(ODD) >> 48) as u16).max(1)
}

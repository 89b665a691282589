//! Finding the frame pointer of a thread that was read without a stop.
//!
//! The stack holds stale frames that look like live ones, so a candidate must lie above what the function's prologue
//! reserves, hold a return address that follows a fitting call, and lead to the thread's first frame.

use crate::cfi::{Module, Rule};
use crate::registers::FP;
use crate::walk::{Code, Step, Target, Walk, follow};
use whyhung_snapshot::StackEnd;

/// How much a function may have taken with `alloca` or for alignment.
const SEARCH_BYTES: u64 = 64 << 10;
/// How many candidates are followed to their end.
const MAX_WALKS: usize = 16;

pub(crate) enum Call {
    /// To this address in the process.
    Direct(u64),
    Indirect,
}

/// Finishes `walk`, whose last frame is at `address` in `module` and needs its frame pointer.
pub(crate) fn complete(module: &Module, address: u64, rule: &Rule, target: &mut impl Target, walk: &mut Walk) -> bool {
    let Some(&step) = walk.steps.last().filter(|step| step.registers.get(FP).is_none()) else { return false };
    let function = step.lookup_address().wrapping_sub(address.wrapping_sub(rule.function_start));
    let prologue = module.elf.read_address(rule.function_start, address.saturating_sub(rule.function_start).min(96));
    let lowest = step.registers.sp().saturating_add(reserved_by(&prologue.unwrap_or_default()));
    let (depth, mut walks) = (walk.steps.len(), 0);
    for pointer in (lowest..lowest.saturating_add(SEARCH_BYTES)).step_by(8) {
        if walks == MAX_WALKS || target.word(pointer).is_none() {
            break;
        }
        let mut frame = step.registers;
        frame.set(FP, Some(pointer));
        let Ok(Some(caller)) = rule.caller(&frame, &mut |address| target.word(address)) else { continue };
        let fits = match call_before(caller.pc(), target) {
            // A tail call hides the real callee, which only the prologue's exact size makes up for.
            Some(Call::Direct(callee)) => callee == function || pointer == lowest || is_stub(callee, target),
            Some(Call::Indirect) => true,
            None => matches!(target.code(caller.pc()), Code::InModule { module, address }
                if module.rule(address).is_some_and(|rule| rule.signal_trampoline)),
        };
        if fits && caller.sp() > frame.sp() {
            walks += 1;
            let caller = Step { registers: caller, exact: false, signal_trampoline: false };
            if matches!(follow(caller, target, walk, false), StackEnd::Complete | StackEnd::TooDeep) {
                return true;
            }
            walk.steps.truncate(depth);
        }
    }
    false
}

/// The bytes between the frame pointer and the stack pointer after the usual prologue; fewer after any other.
fn reserved_by(code: &[u8]) -> u64 {
    const SET_FRAME_POINTER: [u8; 3] = [0x48, 0x89, 0xe5];
    let Some(at) = code.windows(3).position(|bytes| bytes == SET_FRAME_POINTER) else { return 0 };
    let (mut rest, mut reserved) = (&code[at + 3..], 0);
    loop {
        rest = match rest {
            // push
            [0x41, 0x54..=0x57, rest @ ..] | [0x50..=0x57, rest @ ..] => {
                reserved += 8;
                rest
            }
            // A move between registers, which compilers schedule among the pushes.
            [0x40..=0x4f, 0x89, 0xc0..=0xff, rest @ ..] | [0x89 | 0x31, 0xc0..=0xff, rest @ ..] => rest,
            // sub rsp
            [0x48, 0x83, 0xec, size @ ..0x80, ..] => return reserved + u64::from(*size),
            [0x48, 0x81, 0xec, a, b, c, d @ ..0x80, ..] => {
                return reserved + u64::from(u32::from_le_bytes([*a, *b, *c, *d]));
            }
            _ => return reserved,
        };
    }
}

fn code_at(address: u64, target: &mut impl Target) -> Option<[u8; 8]> {
    let Code::InModule { module, address } = target.code(address) else { return None };
    module.elf.read_address(address, 8).ok()?.try_into().ok()
}

/// The call instruction that ends just before `return_address`, if there is one.
pub(crate) fn call_before(return_address: u64, target: &mut impl Target) -> Option<Call> {
    let bytes = code_at(return_address.checked_sub(8)?, target)?;
    if let [_, _, _, 0xe8, offset @ ..] = bytes {
        return Some(Call::Direct(return_address.wrapping_add_signed(i32::from_le_bytes(offset).into())));
    }
    let indirect = |length: &usize| bytes[8 - length] == 0xff && bytes[9 - length] >> 3 & 7 == 2;
    [2, 3, 4, 6, 7].iter().any(indirect).then_some(Call::Indirect)
}

/// Whether `address` starts with a jump, as an entry of the procedure linkage table does.
fn is_stub(address: u64, target: &mut impl Target) -> bool {
    const BRANCH_TARGET: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
    code_at(address, target).is_some_and(|bytes| {
        matches!(
            bytes.strip_prefix(&BRANCH_TARGET).unwrap_or(&bytes),
            [0xff, 0x25, ..] | [0xf2, 0xff, 0x25, ..] | [0xe9, ..]
        )
    })
}

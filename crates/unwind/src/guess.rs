//! Finding a frame's caller when a register or the unwind information is missing.
//!
//! The stack holds stale frames that look like live ones, so a candidate must lie above what the function's prologue
//! reserves, hold a return address that follows a fitting call, and lead to the thread's first frame.

use crate::arch::{self, FP};
use crate::cfi::{Module, Rule};
use crate::registers::Registers;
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

/// Finishes `walk`, whose last frame is at `address` in `module` and needs a register that is not known.
pub(crate) fn complete(module: &Module, address: u64, rule: &Rule, target: &mut impl Target, walk: &mut Walk) -> bool {
    let Some(&step) = walk.steps.last() else { return false };
    let function = step.lookup_address().wrapping_sub(address.wrapping_sub(rule.function_start));
    if let Some(on_entry) = rule.unwound_leaf(&step.registers, &mut |address| target.word(address)) {
        let callers = arch::callers_of_leaf(function, &on_entry, target);
        return callers.into_iter().any(|callers| leads_to_the_end(&callers, false, target, walk));
    }
    let prologue = module.elf.read_address(rule.function_start, address.saturating_sub(rule.function_start).min(96));
    let lowest = step.registers.sp().saturating_add(arch::reserved_by(&prologue.unwrap_or_default()));
    let mut walks = 0;
    for pointer in (lowest..lowest.saturating_add(SEARCH_BYTES)).step_by(8) {
        if walks == MAX_WALKS || step.registers.get(FP).is_some() || target.word(pointer).is_none() {
            break;
        }
        let mut frame = step.registers;
        frame.set(FP, Some(pointer));
        let Ok(Some(caller)) = rule.caller(&frame, &mut |address| target.word(address)) else { continue };
        let fits = match arch::call_before(caller.pc(), target) {
            // A tail call hides the real callee, which only the prologue's exact size makes up for.
            Some(Call::Direct(callee)) => callee == function || pointer == lowest || arch::is_stub(callee, target),
            Some(Call::Indirect) => true,
            None => is_signal_frame(&caller, target),
        };
        if fits && caller.sp() > frame.sp() {
            walks += 1;
            if leads_to_the_end(&[caller], false, target, walk) {
                return true;
            }
        }
    }
    false
}

/// Finishes `walk`, whose only frame has neither unwind information nor a frame pointer, like OpenBLAS's kernels.
pub(crate) fn past_assembly(target: &mut impl Target, walk: &mut Walk) -> bool {
    let Some(&step) = walk.steps.last() else { return false };
    let (sp, pc, mut walks) = (step.registers.sp(), step.registers.pc(), 0);
    for slot in (sp..sp.saturating_add(SEARCH_BYTES)).step_by(8) {
        let Ok(caller) = arch::at_entry(&Registers::blocked(slot, pc, None), target) else { break };
        let lacks_rule = |code| matches!(code, Code::InModule { module, address } if module.rule(address).is_none());
        let fits = match arch::call_before(caller.pc(), target) {
            Some(Call::Direct(callee)) => {
                callee <= pc && lacks_rule(target.code(callee)) || arch::is_stub(callee, target)
            }
            Some(Call::Indirect) => true,
            None => false,
        };
        walks += usize::from(fits);
        if walks > MAX_WALKS || fits && leads_to_the_end(&[caller], true, target, walk) {
            return walks <= MAX_WALKS;
        }
    }
    false
}

/// Walks on from the last of `callers`, and keeps the frames only if so.
fn leads_to_the_end(callers: &[Registers], may_guess: bool, target: &mut impl Target, walk: &mut Walk) -> bool {
    let depth = walk.steps.len();
    walk.steps.extend(callers.iter().map(|&registers| Step { registers, exact: false, signal_trampoline: false }));
    let Some(caller) = walk.steps.pop() else { return false };
    let end = follow(caller, target, walk, may_guess);
    let ended = matches!(end, StackEnd::Complete | StackEnd::TooDeep) || may_guess && end == StackEnd::Guessed;
    walk.steps.truncate(if ended { usize::MAX } else { depth });
    ended
}

pub(crate) fn is_signal_frame(frame: &Registers, target: &mut impl Target) -> bool {
    let Code::InModule { module, address } = target.code(frame.pc()) else { return false };
    module.rule(address).is_some_and(|rule| rule.signal_trampoline) || arch::interrupted(frame, target).is_some()
}

pub(crate) fn code_at(address: u64, target: &mut impl Target) -> Option<[u8; 8]> {
    let Code::InModule { module, address } = target.code(address) else { return None };
    module.elf.read_address(address, 8).ok()?.try_into().ok()
}

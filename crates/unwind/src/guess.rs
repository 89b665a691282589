//! Finding a frame's caller when a register or the unwind information is missing.
//!
//! The stack holds stale frames that look like live ones, so a candidate must lie above what the function's prologue
//! reserves, hold a return address that follows a fitting call, and lead to the thread's first frame.

use crate::arch::{self, FP};
use crate::cfi::{Module, Rule};
use crate::registers::Registers;
use crate::walk::{Code, Step, Target, Walk, follow, from_frame_record};
use std::rc::Rc;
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
            Some(Call::Direct(callee)) => {
                callee == function || pointer == lowest || arch::through_stub(callee, target) != callee
            }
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

/// Finishes `walk`, whose last frame has no unwind information and no usable frame pointer. It may keep one that only a
/// stop would show, or be assembly that keeps none, like OpenBLAS's kernels.
pub(crate) fn without_rule(target: &mut impl Target, walk: &mut Walk) -> bool {
    const LONGEST_FUNCTION: u64 = 1 << 20;
    let Some(&Step { registers: frame, .. }) = walk.steps.last() else { return false };
    let (innermost, mut walks) = (walk.steps.len() == 1, 0);
    for slot in (frame.sp()..frame.sp().saturating_add(SEARCH_BYTES)).step_by(8) {
        let Some(word) = target.word(slot).filter(|_| walks < MAX_WALKS) else { break };
        let in_record = (frame.get(FP).is_none() && word > slot).then(|| from_frame_record(slot, target)).flatten();
        let alone =
            innermost.then(|| arch::at_entry(&Registers::blocked(slot, frame.pc(), None), target).ok()).flatten();
        for (caller, may_guess) in [(in_record, false), (alone, true)] {
            let Some(caller) = caller else { continue };
            let fits = match arch::call_before(caller.pc(), target) {
                Some(Call::Direct(callee)) => {
                    let callee = arch::through_stub(callee, target);
                    frame.pc().wrapping_sub(callee) < LONGEST_FUNCTION && rule_at(callee, target).is_none()
                }
                // Such a frame can be large and full of stale calls, most of which other libraries made.
                Some(Call::Indirect) => module_at(caller.pc(), target) == module_at(frame.pc(), target),
                None => false,
            };
            walks += usize::from(fits);
            if fits && leads_to_the_end(&[caller], may_guess, target, walk) {
                return true;
            }
        }
    }
    false
}

fn module_at(address: u64, target: &mut impl Target) -> Option<*const Module> {
    let Code::InModule { module, .. } = target.code(address) else { return None };
    Some(Rc::as_ptr(&module))
}

fn rule_at(address: u64, target: &mut impl Target) -> Option<Rc<Rule>> {
    let Code::InModule { module, address } = target.code(address) else { return None };
    module.rule(address)
}

/// Walks on from the last of `callers`, and keeps the frames only if so.
fn leads_to_the_end(callers: &[Registers], may_guess: bool, target: &mut impl Target, walk: &mut Walk) -> bool {
    let depth = walk.steps.len();
    walk.steps.extend(callers.iter().map(|&registers| Step { registers, exact: false, signal_trampoline: false }));
    let Some(caller) = walk.steps.pop() else { return false };
    let end = follow(caller, target, walk, may_guess);
    // A return address of zero ends a walk too, but stale frames come to one easily.
    let outermost = walk.steps.last().and_then(|step| rule_at(step.lookup_address(), target));
    let ended = end == StackEnd::TooDeep || outermost.is_some_and(|rule| rule.has_no_caller());
    walk.steps.truncate(if ended { usize::MAX } else { depth });
    ended
}

pub(crate) fn is_signal_frame(frame: &Registers, target: &mut impl Target) -> bool {
    rule_at(frame.pc(), target).is_some_and(|rule| rule.signal_trampoline) || arch::interrupted(frame, target).is_some()
}

pub(crate) fn code_at(address: u64, target: &mut impl Target) -> Option<[u8; 8]> {
    let Code::InModule { module, address } = target.code(address) else { return None };
    module.elf.read_address(address, 8).ok()?.try_into().ok()
}

//! The walk from a thread's registers to its first frame.

use crate::arch::{self, FP};
use crate::cfi::{Failure, Module};
use crate::guess;
use crate::registers::Registers;
use std::rc::Rc;
use whyhung_snapshot::StackEnd;

pub const MAX_FRAMES: usize = 4096;

/// The process that a thread belongs to.
pub trait Target {
    /// The eight bytes at `address`.
    fn word(&mut self, address: u64) -> Option<u64>;
    fn code(&mut self, address: u64) -> Code;
}

/// What lies at an address.
pub enum Code {
    /// Nothing that can be executed.
    None,
    /// Code with no readable file behind it, such as a just-in-time compiler's.
    Opaque,
    /// `address` is the one that the module's file has.
    InModule { module: Rc<Module>, address: u64 },
}

/// One frame of the machine's stack.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub registers: Registers,
    /// The program counter is the next instruction to run in this frame. Otherwise it is a return address, which
    /// may lie in the next line or function, and the byte before it is the one to look up.
    pub exact: bool,
    pub signal_trampoline: bool,
}

impl Step {
    pub fn lookup_address(&self) -> u64 {
        self.registers.pc().wrapping_sub(u64::from(!self.exact))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Walk {
    /// Innermost first.
    pub steps: Vec<Step>,
    pub end: StackEnd,
    /// The walk needed a register that only a stop would have shown.
    pub lacked_register: bool,
}

pub fn walk(registers: Registers, target: &mut impl Target) -> Walk {
    let mut walk = Walk::default();
    walk.end = follow(Step { registers, exact: true, signal_trampoline: false }, target, &mut walk, true);
    walk
}

/// Appends `step` and its callers to `walk`.
pub(crate) fn follow(mut step: Step, target: &mut impl Target, walk: &mut Walk, may_guess: bool) -> StackEnd {
    let mut clean_end = StackEnd::Complete;
    while walk.steps.len() < MAX_FRAMES {
        let code = target.code(step.lookup_address());
        let rule = match &code {
            Code::InModule { module, address } => module.rule(*address),
            Code::None if !step.exact => return StackEnd::Corrupt,
            _ => None,
        };
        step.signal_trampoline = rule.as_ref().is_some_and(|rule| rule.signal_trampoline);
        let interrupted =
            (rule.is_none() || step.signal_trampoline).then(|| arch::interrupted(&step.registers, target)).flatten();
        step.signal_trampoline |= interrupted.is_some();
        walk.steps.push(step);
        let frame = &step.registers;
        let caller = match (&rule, &code) {
            _ if interrupted.is_some() => Ok(interrupted),
            (Some(rule), _) => rule.caller(frame, &mut |address| target.word(address)),
            (None, Code::None) => arch::at_entry(frame, target).map(Some),
            (None, _) => {
                clean_end = StackEnd::Guessed;
                walk.lacked_register |= frame.get(FP).is_none();
                match by_convention(&step, target) {
                    Some(caller) => Ok(Some(caller)),
                    None if may_guess && guess::without_rule(target, walk) => {
                        return StackEnd::Guessed;
                    }
                    None => return StackEnd::NoUnwindInfo,
                }
            }
        };
        let caller = match caller {
            Ok(Some(caller)) if caller.pc() != 0 || step.signal_trampoline => caller,
            Ok(_) => return clean_end,
            Err(Failure::UnreadableMemory) => return StackEnd::UnreadableMemory,
            Err(Failure::Corrupt) => return StackEnd::Corrupt,
            Err(Failure::UnknownRegister) => {
                walk.lacked_register = true;
                if let (true, Some(rule), Code::InModule { module, address }) = (may_guess, &rule, &code)
                    && guess::complete(module, *address, rule, target, walk)
                {
                    return StackEnd::Guessed;
                }
                return StackEnd::NoUnwindInfo;
            }
        };
        // A signal handler may run on another stack, and `vfork` has popped its return address.
        if !step.signal_trampoline && (caller.sp() < frame.sp() || caller.sp() == frame.sp() && !step.exact) {
            return StackEnd::Corrupt;
        }
        step = Step { registers: caller, exact: step.signal_trampoline, signal_trampoline: false };
    }
    StackEnd::TooDeep
}

/// Code without unwind information is a leaf in assembly, or keeps a frame pointer as Go and the JVM do.
fn by_convention(step: &Step, target: &mut impl Target) -> Option<Registers> {
    let frame = &step.registers;
    if step.exact
        && let Ok(caller) = arch::at_entry(frame, target)
        && arch::call_before(caller.pc(), target).is_some()
    {
        return Some(caller);
    }
    from_frame_record(frame.get(FP).filter(|pointer| *pointer >= frame.sp() && pointer % 8 == 0)?, target)
}

/// The caller of the function that saved the frame pointer and its return address at `record`.
pub(crate) fn from_frame_record(record: u64, target: &mut impl Target) -> Option<Registers> {
    let mut caller = Registers::blocked(0, arch::code_address(target.word(record.checked_add(8)?)?), None);
    caller.set(FP, target.word(record));
    let sp = arch::stack_pointer_above(record, &caller, target);
    caller.set(arch::SP, Some(sp));
    (!matches!(target.code(caller.pc()), Code::None)).then_some(caller)
}

//! x86-64: a call pushes its return address.

use crate::cfi::Failure;
use crate::guess::{Call, code_at};
use crate::registers::Registers;
use crate::walk::Target;

pub const VENDOR: gimli::Vendor = gimli::Vendor::Default;
pub const FP: u16 = 6;
pub const SP: u16 = 7;
pub const PC: u16 = 16;
pub const RETURN_ADDRESS: u16 = PC;
/// rbx, rbp and r12 to r15.
pub const CALLEE_SAVED: [u16; 6] = [3, FP, 12, 13, 14, 15];
/// rdi, rsi, rdx, r10, r8 and r9.
pub const SYSCALL_ARGUMENTS: [u16; 6] = [5, 4, 1, 10, 8, 9];
/// Where a signal's frame holds the mask from before, and the `siginfo_t`.
pub const SIGNAL_MASK_AND_INFO: (u64, u64) = (296, 304);

pub fn code_address(return_address: u64) -> u64 {
    return_address
}

/// The caller of a function that has not touched the stack.
pub fn at_entry(frame: &Registers, target: &mut impl Target) -> Result<Registers, Failure> {
    let mut caller = frame.returning_to(frame.sp().wrapping_add(8));
    caller.set(PC, Some(target.word(frame.sp()).ok_or(Failure::UnreadableMemory)?));
    Ok(caller)
}

/// The caller's stack pointer, from where its callee saved the frame pointer and the return address.
pub fn stack_pointer_above(record: u64, _caller: &Registers, _target: &mut impl Target) -> u64 {
    record.wrapping_add(16)
}

/// The C library's unwind information describes the frames of signals.
pub fn interrupted(_frame: &Registers, _target: &mut impl Target) -> Option<Registers> {
    None
}

/// No return address is ever in a register alone.
pub fn callers_of_leaf(_function: u64, _frame: &Registers, _target: &mut impl Target) -> Vec<Vec<Registers>> {
    Vec::new()
}

/// The bytes between the frame pointer and the stack pointer after the usual prologue; fewer after any other.
pub fn reserved_by(code: &[u8]) -> u64 {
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

/// The call instruction that ends just before `return_address`, if there is one.
pub fn call_before(return_address: u64, target: &mut impl Target) -> Option<Call> {
    let bytes = code_at(return_address.checked_sub(8)?, target)?;
    if let [_, _, _, 0xe8, offset @ ..] = bytes {
        return Some(Call::Direct(return_address.wrapping_add_signed(i32::from_le_bytes(offset).into())));
    }
    let indirect = |length: &usize| bytes[8 - length] == 0xff && bytes[9 - length] >> 3 & 7 == 2;
    [2, 3, 4, 6, 7].iter().any(indirect).then_some(Call::Indirect)
}

/// Where the jump at `address` leads, as in an entry of the procedure linkage table. Other code leads to itself.
pub fn through_stub(address: u64, target: &mut impl Target) -> u64 {
    const BRANCH_TARGET: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
    let mut follow = || {
        let start = address.checked_add(if code_at(address, target)?.starts_with(&BRANCH_TARGET) { 4 } else { 0 })?;
        let after =
            |length: u64, offset| start.wrapping_add(length).wrapping_add_signed(i32::from_le_bytes(offset).into());
        match code_at(start, target)? {
            [0xe9, a, b, c, d, ..] => Some(after(5, [a, b, c, d])),
            [0xff, 0x25, a, b, c, d, ..] => target.word(after(6, [a, b, c, d])),
            [0xf2, 0xff, 0x25, a, b, c, d, _] => target.word(after(7, [a, b, c, d])),
            _ => None,
        }
    };
    follow().unwrap_or(address)
}

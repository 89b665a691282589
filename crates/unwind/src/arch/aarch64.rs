//! AArch64: a call leaves its return address in the link register, which a function that calls nothing never saves.

use crate::cfi::Failure;
use crate::guess::{Call, code_at, is_signal_frame};
use crate::registers::Registers;
use crate::walk::{Code, Target, from_frame_record};

pub const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;
pub const FP: u16 = 29;
pub const RETURN_ADDRESS: u16 = 30;
pub const SP: u16 = 31;
pub const PC: u16 = 32;
pub const CALLEE_SAVED: [u16; 11] = [19, 20, 21, 22, 23, 24, 25, 26, 27, 28, FP];
pub const SYSCALL_ARGUMENTS: [u16; 6] = [0, 1, 2, 3, 4, 5];
/// Where a signal's frame holds the mask from before, and the `siginfo_t`.
pub const SIGNAL_MASK_AND_INFO: (u64, u64) = (168, 0);

/// Without the signature that pointer authentication puts in the top bits.
pub fn code_address(return_address: u64) -> u64 {
    return_address & ((1 << 48) - 1)
}

/// The caller of a function that has not touched the stack.
pub fn at_entry(frame: &Registers, _target: &mut impl Target) -> Result<Registers, Failure> {
    let mut caller = frame.returning_to(frame.sp());
    caller.set(PC, Some(code_address(frame.get(RETURN_ADDRESS).ok_or(Failure::UnknownRegister)?)));
    Ok(caller)
}

/// The caller's stack pointer. A record may lie anywhere in its frame, so the caller's own record is the guide.
pub fn stack_pointer_above(record: u64, caller: &Registers, target: &mut impl Target) -> u64 {
    let by_rule = match target.code(caller.pc().wrapping_sub(1)) {
        Code::InModule { module, address } => module.rule(address).and_then(|rule| rule.frame_pointer_above_stack()),
        _ => None,
    };
    by_rule.zip(caller.get(FP)).map_or(record.wrapping_add(16), |(distance, pointer)| pointer.wrapping_sub(distance))
}

/// What a signal interrupted, if `frame` is at the kernel's way back from a handler. That has no unwind information.
pub fn interrupted(frame: &Registers, target: &mut impl Target) -> Option<Registers> {
    const CALL_RT_SIGRETURN: [u32; 2] = [0xd280_1168, 0xd400_0001];
    const SAVED_REGISTERS: u64 = 312;
    (instructions(frame.pc(), target)? == CALL_RT_SIGRETURN).then_some(())?;
    let saved = (0..=u64::from(PC)).map(|number| target.word(frame.sp().wrapping_add(SAVED_REGISTERS + 8 * number)));
    Some(Registers::all(&saved.collect::<Option<Vec<_>>>()?))
}

/// What the callers of a blocked function that calls nothing may be, likeliest first.
///
/// The nearest frame record is the caller's, and leads to the caller's caller. The call there names the function
/// that lies between, and a call in that one is ours. Failing that, the frame between has no address.
pub fn callers_of_leaf(function: u64, frame: &Registers, target: &mut impl Target) -> Vec<Vec<Registers>> {
    const SEARCH_BYTES: u64 = 16 << 10;
    const MAX_RECORDS: usize = 4;
    let (mut callers, mut records) = (Vec::new(), 0);
    for record in (frame.sp()..frame.sp().saturating_add(SEARCH_BYTES)).step_by(8) {
        let Some(pointer) = target.word(record).filter(|_| records < MAX_RECORDS) else { break };
        let Some(outer) = (pointer > record || pointer == 0).then(|| from_frame_record(record, target)).flatten()
        else {
            continue;
        };
        let call = call_before(outer.pc(), target);
        if call.is_none() && !is_signal_frame(&outer, target) {
            continue;
        }
        if let Some(Call::Direct(between)) = call
            && let Some(return_address) = call_to(function, through_stub(between, target), target)
        {
            let mut caller = Registers::blocked(frame.sp(), return_address, None);
            caller.set(FP, Some(record));
            callers.push(vec![caller]);
        }
        callers.push(vec![Registers::blocked(frame.sp(), 0, None), outer]);
        records += 1;
    }
    callers
}

/// The return address of a call to `callee` in the function at `start`.
fn call_to(callee: u64, start: u64, target: &mut impl Target) -> Option<u64> {
    let Code::InModule { module, address } = target.code(start) else { return None };
    let length = module.rule(address)?.function_length.min(16 << 10);
    let after_each = (start.wrapping_add(4)..=start.wrapping_add(length)).step_by(4);
    after_each.into_iter().find(
        |&after| matches!(call_before(after, target), Some(Call::Direct(to)) if through_stub(to, target) == callee),
    )
}

fn instructions(address: u64, target: &mut impl Target) -> Option<[u32; 2]> {
    let both = u64::from_le_bytes(code_at(address, target)?);
    Some([both as u32, (both >> 32) as u32])
}

/// A frame record may lie anywhere in its frame.
pub fn reserved_by(_prologue: &[u8]) -> u64 {
    0
}

/// The call instruction that ends just before `return_address`, if there is one.
pub fn call_before(return_address: u64, target: &mut impl Target) -> Option<Call> {
    let [_, call] = instructions(return_address.checked_sub(8).filter(|address| address % 4 == 0)?, target)?;
    if call >> 26 == 0b100101 {
        return Some(Call::Direct((return_address - 4).wrapping_add_signed(i64::from((call << 6) as i32 >> 4))));
    }
    (call & 0xfeff_f000 == 0xd63f_0000).then_some(Call::Indirect)
}

/// Where an entry of the procedure linkage table leads. Any other address leads to itself.
pub fn through_stub(address: u64, target: &mut impl Target) -> u64 {
    const BRANCH_TARGET: u32 = 0xd503_245f;
    let mut follow = || {
        let start = address.checked_add(if instructions(address, target)?[0] == BRANCH_TARGET { 4 } else { 0 })?;
        // adrp x16, page; ldr x17, [x16, offset]
        let [page, load] = instructions(start, target)?;
        (page & 0x9f00_001f == 0x9000_0010 && load & 0xffc0_03ff == 0xf940_0211).then_some(())?;
        let pages = i64::from((page << 8) as i32 >> 13) << 2 | i64::from(page >> 29 & 3);
        target.word((start & !0xfff).wrapping_add_signed(pages << 12).wrapping_add(u64::from(load >> 10 & 0xfff) * 8))
    };
    follow().unwrap_or(address)
}

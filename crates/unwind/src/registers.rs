//! The x86-64 registers, by their DWARF numbers.

pub(crate) const FP: u16 = 6;
pub(crate) const SP: u16 = 7;
pub(crate) const PC: u16 = 16;
const COUNT: usize = 17;

/// The registers that a call preserves: rbx, rbp and r12 to r15.
pub const CALLEE_SAVED: [u16; 6] = [3, FP, 12, 13, 14, 15];
/// The registers that hold a system call's arguments: rdi, rsi, rdx, r10, r8 and r9.
const SYSCALL_ARGUMENTS: [u16; 6] = [5, 4, 1, 10, 8, 9];

/// Each register is known or not: a thread that is read without a stop shows only a few.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    values: [u64; COUNT],
    known: u32,
}

impl Registers {
    /// Every register, in DWARF's order, with the program counter last.
    pub fn all(values: [u64; COUNT]) -> Self {
        Self { values, known: (1 << COUNT) - 1 }
    }

    /// What the kernel tells of a blocked thread.
    pub fn blocked(sp: u64, pc: u64, syscall_arguments: Option<[u64; 6]>) -> Self {
        let mut registers = Self::default();
        registers.set(SP, Some(sp));
        registers.set(PC, Some(pc));
        // `vfork` keeps its return address in one of these.
        for (number, value) in SYSCALL_ARGUMENTS.into_iter().zip(syscall_arguments.into_iter().flatten()) {
            registers.set(number, Some(value));
        }
        registers
    }

    pub fn get(&self, number: u16) -> Option<u64> {
        self.values.get(usize::from(number)).copied().filter(|_| self.known >> number & 1 == 1)
    }

    pub fn sp(&self) -> u64 {
        self.values[usize::from(SP)]
    }

    pub fn pc(&self) -> u64 {
        self.values[usize::from(PC)]
    }

    pub(crate) fn set(&mut self, number: u16, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(usize::from(number)) {
            *slot = value.unwrap_or(0);
            self.known = self.known & !(1 << number) | u32::from(value.is_some()) << number;
        }
    }

    /// What the caller has, before any rule restores what this frame saved.
    pub(crate) fn returning_to(&self, sp: u64) -> Self {
        let mut caller = Self::default();
        for number in CALLEE_SAVED {
            caller.set(number, self.get(number));
        }
        caller.set(SP, Some(sp));
        caller
    }
}

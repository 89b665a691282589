//! A frame's registers, by their DWARF numbers.

use crate::arch::{CALLEE_SAVED, PC, SP, SYSCALL_ARGUMENTS};

const COUNT: usize = PC as usize + 1;

/// Each register is known or not: a thread that is read without a stop shows only a few.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    values: [u64; COUNT],
    known: u64,
}

impl Registers {
    const NONE: Self = Self { values: [0; COUNT], known: 0 };

    /// Every register, in DWARF's order, with the program counter last.
    pub fn all(values: &[u64]) -> Self {
        let mut registers = Self::NONE;
        (0..).zip(values).for_each(|(number, &value)| registers.set(number, Some(value)));
        registers
    }

    /// `None` unless every register is known.
    pub fn values(&self) -> Option<&[u64]> {
        (self.known == (1 << COUNT) - 1).then_some(&self.values)
    }

    /// What the kernel tells of a blocked thread.
    pub fn blocked(sp: u64, pc: u64, syscall_arguments: Option<[u64; 6]>) -> Self {
        let mut registers = Self::NONE;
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
            self.known = self.known & !(1 << number) | u64::from(value.is_some()) << number;
        }
    }

    /// What the caller has, before any rule restores what this frame saved.
    pub(crate) fn returning_to(&self, sp: u64) -> Self {
        let mut caller = Self::NONE;
        for number in CALLEE_SAVED {
            caller.set(number, self.get(number));
        }
        caller.set(SP, Some(sp));
        caller
    }
}

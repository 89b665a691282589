//! Call frame information: how to get from a frame to its caller.
//!
//! One library's `.eh_frame` can take tens of megabytes, of which a job's stacks touch a few hundred entries. So
//! each entry is found through the file's own index and read alone.

use crate::arch::{self, PC, RETURN_ADDRESS};
use crate::elf::{Elf, damaged};
use crate::registers::Registers;
use gimli::{BaseAddresses, CfaRule, EhFrame, EndianSlice, EvaluationResult, LittleEndian, RegisterRule};
use gimli::{UnwindContext, UnwindExpression, UnwindSection, Value};
use object::LittleEndian as LE;
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::io;
use std::rc::Rc;

/// An executable or library, with the rules that have been looked up in it.
pub struct Module {
    pub elf: Elf,
    rules: RefCell<HashMap<u64, Option<Rc<Rule>>>>,
    /// Each function's address and its entry's, in order, for a file that has no index of its own.
    scanned: OnceCell<Vec<(u64, u64)>>,
}

/// How to unwind from one instruction.
pub(crate) struct Rule {
    pub function_start: u64,
    #[cfg(target_arch = "aarch64")]
    pub function_length: u64,
    pub signal_trampoline: bool,
    cfa: CfaRule<usize>,
    registers: Vec<(u16, RegisterRule<usize>)>,
    /// The entry that the rule's expressions point into.
    entry: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    UnknownRegister,
    UnreadableMemory,
    Corrupt,
}

type Memory<'a> = &'a mut dyn FnMut(u64) -> Option<u64>;

impl Module {
    pub fn new(elf: Elf) -> Self {
        Self { elf, rules: RefCell::default(), scanned: OnceCell::new() }
    }

    /// Where the function that holds `address` starts.
    pub fn function_start(&self, address: u64) -> Option<u64> {
        Some(self.rule(address)?.function_start)
    }

    pub(crate) fn rule(&self, address: u64) -> Option<Rc<Rule>> {
        if let Some(rule) = self.rules.borrow().get(&address) {
            return rule.clone();
        }
        let rule = match self.read_rule(address) {
            Ok(rule) => Some(Rc::new(rule)),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => None,
            // A slow filesystem may answer next time.
            Err(_) => return None,
        };
        self.rules.borrow_mut().insert(address, rule.clone());
        rule
    }

    fn read_rule(&self, address: u64) -> io::Result<Rule> {
        let fde_address = self.find_entry(address)?;
        let mut fde = self.record(fde_address)?;
        let cie_pointer = fde.get_mut(4..8).ok_or_else(|| damaged("an empty unwind entry"))?;
        let cie_address = fde_address.wrapping_add(4).wrapping_sub(word(cie_pointer, 0).into());
        // The two records are laid end to end, as a section of their own in which the second keeps its address.
        let mut entry = self.record(cie_address)?;
        let fde_offset = entry.len();
        cie_pointer.copy_from_slice(&(fde_offset as u32 + 4).to_le_bytes());
        entry.append(&mut fde);
        let bases = BaseAddresses::default().set_eh_frame(fde_address.wrapping_sub(fde_offset as u64));
        let mut section = EhFrame::new(&entry, LittleEndian);
        section.set_vendor(arch::VENDOR);
        let fde = section.fde_from_offset(&bases, fde_offset.into(), EhFrame::cie_from_offset).map_err(damaged)?;
        let mut context = UnwindContext::new();
        let row = fde.unwind_info_for_address(&section, &bases, &mut context, address).map_err(damaged)?;
        Ok(Rule {
            function_start: fde.initial_address(),
            #[cfg(target_arch = "aarch64")]
            function_length: fde.len(),
            signal_trampoline: fde.is_signal_trampoline(),
            cfa: row.cfa().clone(),
            registers: row.registers().map(|(register, rule)| (register.0, rule.clone())).collect(),
            entry,
        })
    }

    fn record(&self, address: u64) -> io::Result<Vec<u8>> {
        let length = word(&self.elf.read_address(address, 4)?, 0);
        self.elf.read_address(address, u64::from(length) + 4)
    }

    /// The address of the last entry that starts at or before `address`.
    fn find_entry(&self, address: u64) -> io::Result<u64> {
        // Version 1, with a table of pairs of 32-bit offsets from the index's start: all that linkers write.
        const USUAL_INDEX: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
        let missing = || damaged("no unwind entry");
        let index = self.elf.segments(object::elf::PT_GNU_EH_FRAME).next().map(|segment| segment.p_vaddr.get(LE));
        let header = index.map(|index| self.elf.read_address(index, 12)).transpose()?;
        let Some((index, header)) = index.zip(header.filter(|header| header.starts_with(&USUAL_INDEX))) else {
            let entries = self.scanned.get_or_init(|| self.scan().unwrap_or_default());
            let before = &entries[..entries.partition_point(|&(start, _)| start <= address)];
            return before.last().map(|&(_, entry)| entry).ok_or_else(missing);
        };
        let (mut low, mut high, mut found) = (0, u64::from(word(&header, 8)), None);
        while low < high {
            let middle = low.midpoint(high);
            let pair = self.elf.read_address(index.wrapping_add(12 + middle * 8), 8)?;
            let [start, entry] = [0, 4].map(|at| index.wrapping_add_signed((word(&pair, at) as i32).into()));
            if start <= address {
                (low, found) = (middle + 1, Some(entry));
            } else {
                high = middle;
            }
        }
        found.ok_or_else(missing)
    }

    fn scan(&self) -> Option<Vec<(u64, u64)>> {
        let header = self.elf.section(".eh_frame")?;
        let (base, bytes) = (header.sh_addr.get(LE), self.elf.contents(header).ok()?);
        let (section, bases) = (EhFrame::new(&bytes, LittleEndian), BaseAddresses::default().set_eh_frame(base));
        let (mut records, mut entries) = (section.entries(&bases), Vec::new());
        while let Ok(Some(record)) = records.next() {
            if let gimli::CieOrFde::Fde(partial) = record
                && let Ok(fde) = partial.parse(EhFrame::cie_from_offset)
            {
                entries.push((fde.initial_address(), base.wrapping_add(fde.offset() as u64)));
            }
        }
        entries.sort_unstable();
        Some(entries)
    }
}

fn word(bytes: &[u8], at: usize) -> u32 {
    bytes[at..].first_chunk().map_or(0, |word| u32::from_le_bytes(*word))
}

impl Rule {
    fn rule_of(&self, register: u16) -> Option<&RegisterRule<usize>> {
        self.registers.iter().find(|(number, _)| *number == register).map(|(_, rule)| rule)
    }

    pub fn has_no_caller(&self) -> bool {
        self.rule_of(RETURN_ADDRESS) == Some(&RegisterRule::Undefined)
    }

    /// Whether the return address is still where the call left it.
    pub fn is_leaf(&self) -> bool {
        self.rule_of(RETURN_ADDRESS).is_none()
    }

    /// How far above the stack pointer the frame pointer is saved, in a frame of fixed size.
    #[cfg(target_arch = "aarch64")]
    pub fn frame_pointer_above_stack(&self) -> Option<u64> {
        match (&self.cfa, self.rule_of(arch::FP)?) {
            (CfaRule::RegisterAndOffset { register, offset }, RegisterRule::Offset(saved))
                if register.0 == arch::SP =>
            {
                offset.checked_add(*saved)?.try_into().ok()
            }
            _ => None,
        }
    }

    /// The frame as it was on entry, as far as a leaf has changed it.
    pub fn unwound_leaf(&self, frame: &Registers, memory: Memory<'_>) -> Option<Registers> {
        let mut linked = *frame;
        linked.set(RETURN_ADDRESS, Some(0));
        self.caller(&linked, memory).ok().flatten().filter(|_| self.is_leaf())
    }

    /// The caller's registers, or `None` in a thread's first frame.
    pub fn caller(&self, frame: &Registers, memory: Memory<'_>) -> Result<Option<Registers>, Failure> {
        if self.has_no_caller() {
            return Ok(None);
        }
        let known = |number: gimli::Register| frame.get(number.0).ok_or(Failure::UnknownRegister);
        let cfa = match &self.cfa {
            CfaRule::RegisterAndOffset { register, offset } => known(*register)?.wrapping_add_signed(*offset),
            CfaRule::Expression(expression) => self.evaluate(expression, None, frame, memory)?,
        };
        let mut caller = frame.returning_to(cfa);
        for (number, rule) in &self.registers {
            let value = match rule {
                RegisterRule::SameValue => known(gimli::Register(*number)),
                RegisterRule::Register(other) => known(*other),
                RegisterRule::Offset(offset) => {
                    // An epilogue pops registers without a new rule, and a sample holds nothing below the stack pointer.
                    let slot = cfa.wrapping_add_signed(*offset);
                    let popped = frame.get(*number).filter(|_| slot < frame.sp() && *number != RETURN_ADDRESS);
                    popped.or_else(|| memory(slot)).ok_or(Failure::UnreadableMemory)
                }
                RegisterRule::ValOffset(offset) => Ok(cfa.wrapping_add_signed(*offset)),
                RegisterRule::Expression(expression) => self
                    .evaluate(expression, Some(cfa), frame, memory)
                    .and_then(|address| memory(address).ok_or(Failure::UnreadableMemory)),
                RegisterRule::ValExpression(expression) => self.evaluate(expression, Some(cfa), frame, memory),
                RegisterRule::Constant(value) => Ok(*value),
                RegisterRule::Undefined | RegisterRule::Architectural => Err(Failure::Corrupt),
            };
            caller.set(*number, if *number == RETURN_ADDRESS { Some(value?) } else { value.ok() });
        }
        let return_address = match self.is_leaf() {
            true if RETURN_ADDRESS == PC => Err(Failure::Corrupt),
            true => known(gimli::Register(RETURN_ADDRESS)),
            false => caller.get(RETURN_ADDRESS).ok_or(Failure::Corrupt),
        }?;
        caller.set(RETURN_ADDRESS, None);
        caller.set(PC, Some(arch::code_address(return_address)));
        Ok(Some(caller))
    }

    fn evaluate(
        &self,
        expression: &UnwindExpression<usize>,
        cfa: Option<u64>,
        frame: &Registers,
        memory: Memory<'_>,
    ) -> Result<u64, Failure> {
        let section = EhFrame::from(EndianSlice::new(&self.entry, LittleEndian));
        let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
        let mut evaluation = expression.get(&section).map_err(|_| Failure::Corrupt)?.evaluation(encoding);
        evaluation.set_max_iterations(256);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.map_err(|_| Failure::Corrupt)? {
                EvaluationResult::RequiresRegister { register, .. } => {
                    let value = frame.get(register.0).ok_or(Failure::UnknownRegister)?;
                    evaluation.resume_with_register(Value::Generic(value))
                }
                EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                    let value = memory(address).ok_or(Failure::UnreadableMemory)?;
                    evaluation.resume_with_memory(Value::Generic(value & u64::MAX >> (64 - 8 * u32::from(size))))
                }
                EvaluationResult::Complete => match evaluation.as_result() {
                    [gimli::Piece { location: gimli::Location::Address { address }, .. }] => return Ok(*address),
                    _ => return Err(Failure::Corrupt),
                },
                _ => return Err(Failure::Corrupt),
            };
        }
    }
}

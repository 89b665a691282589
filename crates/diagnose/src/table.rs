//! The job's distinct frames and stacks. Each is looked up and read once, however many ranks share it.

use crate::knowledge::{Knowledge, Meaning, Role, Roles, base_name};
use crate::reading::Reading;
use foldhash::HashMap;
use std::hash::Hash;
use std::rc::Rc;
use whyhung_snapshot::{Frame, FrameKind, SIGNAL_FRAME};

/// Gives equal keys the same small number.
pub struct Interner<Key>(HashMap<Key, usize>);

impl<Key> Default for Interner<Key> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<Key: Hash + Eq> Interner<Key> {
    /// The key's number, which is the count of earlier keys if it is new.
    pub fn number(&mut self, key: Key) -> usize {
        let next = self.0.len();
        *self.0.entry(key).or_insert(next)
    }
}

pub struct KnownFrame {
    pub frame: Rc<Frame>,
    pub name: Option<String>,
    pub meaning: Meaning,
}

impl KnownFrame {
    pub fn has(&self, role: Role) -> bool {
        self.meaning.roles.has(role)
    }

    pub fn meets(&self, roles: Roles) -> bool {
        self.meaning.roles.meets(roles)
    }

    pub fn is_signal(&self) -> bool {
        self.name.as_deref() == Some(SIGNAL_FRAME)
    }

    /// It belongs to the user's own code, or to a library that nothing is known about.
    pub fn is_program(&self) -> bool {
        let placed = self.name.is_some() || self.frame.module.is_some();
        placed && self.meaning.roles.is_empty() && self.frame.kind != FrameKind::Kernel && !self.is_signal()
    }

    pub fn label(&self) -> String {
        match (&self.name, &self.frame.module, self.frame.offset) {
            (Some(name), ..) => name.clone(),
            (None, Some(module), Some(offset)) => format!("{}+{offset:#x}", base_name(module)),
            (None, Some(module), None) => base_name(module).into(),
            (None, None, _) => "an unnamed function".into(),
        }
    }

    /// `receive_halo (solver.c:9)`.
    pub fn located(&self) -> String {
        match (&self.frame.file, self.frame.line) {
            (Some(file), Some(line)) => format!("{} ({}:{line})", self.label(), base_name(file)),
            _ => self.label(),
        }
    }
}

pub struct Stack {
    /// Innermost first: the kernel's frames, then the user's.
    frames: Vec<usize>,
    pub reading: Reading,
    /// The call that it is in, by the name that programmers use.
    pub call: Option<String>,
    /// Equal for stacks that are in the same call, made from the same line.
    pub place: usize,
}

pub struct Table<'a> {
    pub knowledge: &'a Knowledge,
    frames: Vec<KnownFrame>,
    stacks: Vec<Stack>,
    /// Of each frame as it is kept, and as it was given if that differs.
    frame_numbers: HashMap<Rc<Frame>, usize>,
    stack_numbers: Interner<Vec<usize>>,
    places: Interner<(Option<String>, Option<usize>)>,
}

impl<'a> Table<'a> {
    pub fn new(knowledge: &'a Knowledge) -> Self {
        Self {
            knowledge,
            frames: Vec::new(),
            stacks: Vec::new(),
            frame_numbers: HashMap::default(),
            stack_numbers: Interner::default(),
            places: Interner::default(),
        }
    }

    pub fn add<'f>(&mut self, frames: impl Iterator<Item = &'f Frame>) -> usize {
        let frames: Vec<usize> = frames.map(|frame| self.add_frame(frame)).collect();
        let number = self.stack_numbers.number(frames.clone());
        if number == self.stacks.len() {
            let known: Vec<&KnownFrame> = frames.iter().map(|&frame| &self.frames[frame]).collect();
            let reading = Reading::of(&known);
            let label = reading.call.map(|call| known[call].label());
            let call = label.map(|label| self.knowledge.call_behind(&label).map_or(label.clone(), Into::into));
            // The addresses inside a library with no symbols are all one place.
            let named = reading.call.is_some_and(|call| known[call].name.is_some());
            let place = self.places.number((call.clone().filter(|_| named), reading.site.map(|site| frames[site])));
            self.stacks.push(Stack { frames, reading, call, place });
        }
        number
    }

    fn add_frame(&mut self, given: &Frame) -> usize {
        if let Some(&number) = self.frame_numbers.get(given) {
            return number;
        }
        // Within one function and line, the address tells a reader nothing more.
        let mut frame = Frame { inlined: false, ..given.clone() };
        if frame.function.is_some() {
            (frame.offset, frame.build_id) = (None, None);
        }
        let frame = Rc::new(frame);
        let number = *self.frame_numbers.entry(frame.clone()).or_insert(self.frames.len());
        if *frame != *given {
            self.frame_numbers.insert(Rc::new(given.clone()), number);
        }
        if number == self.frames.len() {
            let (mut name, meaning) = self.knowledge.frame(&frame);
            if frame.kind == FrameKind::Native && meaning.roles.meets(Roles::WAITS) {
                name = name.map(|name| name.trim_start_matches('_').into());
            }
            self.frames.push(KnownFrame { frame, name, meaning });
        }
        number
    }

    pub fn stack(&self, stack: usize) -> &Stack {
        &self.stacks[stack]
    }

    pub fn reading(&self, stack: usize) -> &Reading {
        &self.stacks[stack].reading
    }

    pub fn frames(&self, stack: usize) -> impl DoubleEndedIterator<Item = &KnownFrame> + ExactSizeIterator + Clone {
        self.stacks[stack].frames.iter().map(|&frame| &self.frames[frame])
    }

    /// The frame that `pick` finds in the stack's reading.
    pub fn frame(&self, stack: usize, pick: impl FnOnce(&Reading) -> Option<usize>) -> Option<&KnownFrame> {
        let stack = &self.stacks[stack];
        pick(&stack.reading).map(|index| &self.frames[stack.frames[index]])
    }

    /// `MPI_Recv, called from receive_halo (solver.c:9)`.
    pub fn whereabouts(&self, stack: usize) -> Option<String> {
        let Stack { reading, call, .. } = self.stack(stack);
        match (call, self.frame(stack, |reading| reading.site)) {
            (Some(call), Some(site)) if reading.call != reading.site => {
                Some(format!("{call}, called from {}", site.located()))
            }
            (call, site) => site.map(KnownFrame::located).or(call.clone()),
        }
    }
}

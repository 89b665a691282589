//! Stacks, stored once each: most threads of a job share a few.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

/// An index into [`Stacks`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StackId(pub u32);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stacks {
    frames: Vec<Frame>,
    /// Indexes into `frames`, innermost first.
    stacks: Vec<Vec<u32>>,
}

impl Stacks {
    /// Innermost first. An index that a damaged file made up yields no frame.
    pub fn frames(&self, id: StackId) -> impl DoubleEndedIterator<Item = &Frame> + Clone {
        self.stacks.get(id.0 as usize).into_iter().flatten().filter_map(|&frame| self.frames.get(frame as usize))
    }
}

/// Builds a [`Stacks`] in which equal frames and equal stacks stand once.
#[derive(Debug, Default)]
pub struct StacksBuilder {
    frames: HashMap<Frame, u32>,
    stacks: HashMap<Vec<u32>, u32>,
}

impl StacksBuilder {
    /// Takes the innermost frame first.
    pub fn add(&mut self, frames: impl IntoIterator<Item = Frame>) -> StackId {
        let indexes = frames.into_iter().map(|frame| intern(&mut self.frames, frame)).collect();
        StackId(intern(&mut self.stacks, indexes))
    }

    pub fn finish(self) -> Stacks {
        Stacks { frames: in_index_order(self.frames), stacks: in_index_order(self.stacks) }
    }
}

fn intern<T: Eq + std::hash::Hash>(table: &mut HashMap<T, u32>, value: T) -> u32 {
    let next = table.len() as u32;
    *table.entry(value).or_insert(next)
}

fn in_index_order<T>(table: HashMap<T, u32>) -> Vec<T> {
    let mut entries: Vec<_> = table.into_iter().collect();
    entries.sort_unstable_by_key(|&(_, index)| index);
    entries.into_iter().map(|(value, _)| value).collect()
}

/// The name of the frame that the kernel pushes to run a signal handler. It is the one that gdb prints.
pub const SIGNAL_FRAME: &str = "<signal handler called>";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    /// Demangled, without parameters or return type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub kind: FrameKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// The compiler merged this call into the next frame out.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub inlined: bool,
    /// The path of the executable or library, or the name of a kernel module.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    /// For a frame with no name: the module's build id, in hexadecimal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build_id: Option<String>,
    /// The address as the module's file has it, which is the same in every process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
    /// For a [`SIGNAL_FRAME`]: the signal that is being handled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<i32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FrameKind {
    #[default]
    Native,
    Python,
    Kernel,
}

/// How the walk up a stack ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StackEnd {
    /// At the thread's first frame.
    #[default]
    Complete,
    /// At the thread's first frame, after guessing a frame pointer that the kernel does not show of a blocked thread.
    Guessed,
    TooDeep,
    NoUnwindInfo,
    UnreadableMemory,
    Corrupt,
}

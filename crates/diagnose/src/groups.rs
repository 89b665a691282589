//! Threads with equal stacks, across all processes and nodes.

use crate::knowledge::Role;
use crate::ranks::RanksBuilder;
use crate::report::{Frame, Group};
use crate::table::{Interner, Table};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use whyhung_snapshot::{FrameKind, Process};

const MAX_PIDS: usize = 4;

#[derive(Default)]
pub struct Groups {
    names: Interner<String>,
    numbers: Interner<(usize, usize, bool)>,
    all: Vec<(Group, usize, RanksBuilder)>,
}

impl Groups {
    /// Takes each thread's stack and whether it is idle, and gives each thread's group.
    pub fn add(&mut self, process: &Process, threads: impl Iterator<Item = (usize, bool)>) -> Vec<usize> {
        let name = self.names.number(process.name.clone());
        let add = |(stack, idle)| {
            let number = self.numbers.number((name, stack, idle));
            if number == self.all.len() {
                self.all.push((
                    Group { process: process.name.clone(), idle, ..Group::default() },
                    stack,
                    RanksBuilder::default(),
                ));
            }
            let (group, _, ranks) = &mut self.all[number];
            group.threads += 1;
            if group.pids.len() < MAX_PIDS && process.pid != 0 && group.pids.last() != Some(&process.pid) {
                group.pids.push(process.pid);
            }
            process.rank.into_iter().for_each(|rank| ranks.add(rank));
            number
        };
        threads.map(add).collect()
    }

    pub fn finish(self, table: &Table, suspects: &BTreeSet<usize>) -> Vec<Group> {
        let finish = |(number, (group, stack, ranks)): (usize, (Group, usize, RanksBuilder))| {
            let suspect = suspects.contains(&number);
            Group {
                ranks: ranks.finish(),
                suspect,
                idle: group.idle && !suspect,
                frames: frames(table, stack),
                ..group
            }
        };
        let mut groups: Vec<Group> = self.all.into_iter().enumerate().map(finish).collect();
        groups.sort_by_key(|group| (!group.suspect, group.idle, Reverse(group.threads), group.ranks.iter().next()));
        groups
    }
}

fn frames(table: &Table, stack: usize) -> Vec<Frame> {
    let reading = table.reading(stack);
    let innermost = table.frames(stack).position(|frame| frame.name.is_some()).filter(|_| reading.is_off_the_loop());
    let kernel_call = reading.kernel_call.filter(|_| reading.activity.is_in_kernel());
    let landmarks = [reading.call, reading.site, reading.foreign_lock, kernel_call, innermost];
    let kernel_only = reading.kernel_frames == table.frames(stack).len();

    let frames = table.frames(stack).enumerate().map(|(index, known)| {
        let outside_call = reading.call.is_none_or(|call| index > call);
        let telling = known.is_program() && known.name.is_some()
            || known.is_signal()
            || known.has(Role::Crash)
            || kernel_only && !known.has(Role::Runtime);
        let frame = &known.frame;
        Frame {
            function: known.name.clone().unwrap_or_else(|| "??".into()),
            kind: frame.kind,
            file: frame.file.clone(),
            line: frame.line,
            module: frame.module.clone().filter(|_| frame.kind != FrameKind::Python),
            build_id: frame.build_id.clone(),
            offset: frame.offset,
            call: (reading.call == Some(index) && reading.site != Some(index) && !kernel_only)
                .then(|| table.stack(stack).call.clone())
                .flatten(),
            internal: !(landmarks.contains(&Some(index)) || outside_call && telling),
        }
    });
    frames.collect()
}

//! `report.txt`: the answer in five lines, and the rest in two screens.

use crate::overview;
use crate::tree::{self, Branch};
use std::collections::HashSet;
use whyhung_diagnose::words::count;
use whyhung_diagnose::{Frame, Group, Report};

use whyhung_snapshot::text::plain;

const MAX_EVIDENCE: usize = 9;
const MAX_STACKS: usize = 6;
const MAX_TREE_LINES: usize = 26;
const MAX_GAPS: usize = 3;
const MAX_NAME: usize = 70;

pub fn render(report: &Report, all: bool) -> String {
    let most = |limit: usize| if all { usize::MAX } else { limit };
    let mut lines = vec![overview::headline(report), String::new()];
    let findings = [&report.verdict.summary].into_iter().chain(report.verdict.evidence.iter().take(most(MAX_EVIDENCE)));
    lines.extend(findings.map(|line| format!("  {line}")));
    lines.push(String::new());
    lines.extend(overview::rows(report).into_iter().map(|(label, text)| format!("{label:<11}{text}")));
    lines.extend(if all { every_stack(report) } else { short_stacks(report) });
    if !report.gaps.is_empty() {
        lines.extend([String::new(), "Not collected".into()]);
        lines.extend(report.gaps.iter().take(most(MAX_GAPS)).map(|gap| format!("  {}", overview::gap(gap))));
        lines.extend(
            report
                .gaps
                .len()
                .checked_sub(most(MAX_GAPS))
                .filter(|&more| more > 0)
                .map(|more| format!("  and {more} more")),
        );
    }
    if !report.output_tail.is_empty() {
        lines.extend([String::new(), "Last output".into()]);
        lines.extend(
            report
                .output_tail
                .iter()
                .skip(report.output_tail.len().saturating_sub(most(5)))
                .map(|line| format!("  {line}")),
        );
    }
    lines.iter().flat_map(|line| [plain(line.trim_end()), "\n".into()]).collect()
}

fn short_stacks(report: &Report) -> Vec<String> {
    let (mut paths, mut shown) = (HashSet::new(), Vec::new());
    let (mut idle, mut hidden) = (0u64, 0u64);
    let only_idle = report.groups.iter().all(|group| group.idle);
    for group in &report.groups {
        let path: Vec<_> = tree::path(group, false).into_iter().map(tree::identity).collect();
        if group.idle && !only_idle {
            idle = idle.saturating_add(group.threads);
        } else if paths.contains(&path) || paths.len() < MAX_STACKS && paths.insert(path) {
            shown.push(group);
        } else {
            hidden = hidden.saturating_add(group.threads);
        }
    }
    if shown.is_empty() {
        return Vec::new();
    }
    let branches = tree::build(shown, false);
    let drawn = (2..=12).rev().map(|run| draw(&branches, run)).find(|rows| rows.len() <= MAX_TREE_LINES);
    let rows = drawn.unwrap_or_else(|| draw(&branches, 1));
    let width = rows
        .iter()
        .filter(|(_, who)| !who.is_empty())
        .map(|(frame, _)| frame.chars().count())
        .max()
        .unwrap_or(0)
        .min(80);
    let folded = if idle > 0 { format!(" ({} folded)", count(idle, "idle thread")) } else { String::new() };
    let mut lines = vec![String::new(), format!("Stacks{folded}")];
    lines.extend(rows.into_iter().map(|(frame, who)| format!("{frame:<width$}   {who}")));
    lines.extend(
        (hidden > 0).then(|| {
            format!("… and {} elsewhere: `whyhung explain --all` lists every stack.", count(hidden, "thread"))
        }),
    );
    lines
}

/// Each line of the tree, with the members of the stack that ends there. A branch shows at most `run` frames.
fn draw(roots: &[Branch], run: usize) -> Vec<(String, String)> {
    let mut rows = Vec::new();
    roots.iter().for_each(|root| draw_branch(root, "", "", run, &mut rows));
    rows
}

fn draw_branch(branch: &Branch, first: &str, rest: &str, run: usize, rows: &mut Vec<(String, String)>) {
    // The call, and the kernel's frame inside it, go on the line of the frame that made it.
    let own = branch.frames.iter().skip(1).position(|frame| frame.call.is_some()).map(|index| index + 1);
    let (frames, called) = branch.frames.split_at(own.unwrap_or(branch.frames.len()));
    let call: String = called.iter().map(|frame| format!(" → {}", frame_line(frame))).collect();
    let mut lines: Vec<String> = frames.iter().map(|frame| frame_line(frame)).collect();
    if lines.len() > run + 1 {
        let outer = run / 3;
        let cut = outer..lines.len() - (run - outer);
        lines.splice(cut.clone(), [format!("… {} frames", cut.len())]);
    }
    match lines.last_mut() {
        Some(last) => last.push_str(&call),
        None => lines.push(if first.is_empty() { "(no stack)" } else { "(here)" }.into()),
    }
    let start = rows.len();
    rows.extend(
        lines
            .into_iter()
            .enumerate()
            .map(|(index, line)| (format!("{}{line}", if index == 0 { first } else { rest }), String::new())),
    );
    if let Some((_, who)) = rows[start..].last_mut().filter(|_| branch.children.is_empty()) {
        *who = branch.members() + if branch.is_suspect() { "  ◀" } else { "" };
    }
    for (index, child) in branch.children.iter().enumerate() {
        let (fork, line) = if index + 1 < branch.children.len() { ("├─ ", "│  ") } else { ("└─ ", "   ") };
        draw_branch(child, &format!("{rest}{fork}"), &format!("{rest}{line}"), run, rows);
    }
}

fn short(name: &str) -> String {
    match name.char_indices().nth(MAX_NAME) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name.into(),
    }
}

fn frame_line(frame: &Frame) -> String {
    match &frame.call {
        Some(call) => short(call),
        None => format!("{}  {}", short(&tree::name(frame)), tree::source(frame)).trim_end().into(),
    }
}

fn every_stack(report: &Report) -> Vec<String> {
    let frame = |frame: &Frame| {
        let place = match (&frame.file, frame.line) {
            (Some(file), Some(line)) => format!("{file}:{line}"),
            _ => tree::source(frame),
        };
        format!("    {}  {place}", tree::name(frame))
    };
    let group = |group: &Group| {
        let mark = if group.suspect {
            " (suspect)"
        } else if group.idle {
            " (idle)"
        } else {
            ""
        };
        let heading = format!("{}{mark}", tree::members(&[group], true));
        [String::new(), heading].into_iter().chain(group.frames.iter().map(frame)).collect::<Vec<_>>()
    };
    report.groups.iter().flat_map(group).collect()
}

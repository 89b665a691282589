//! `report.html`: one file that needs no network, and reads without scripts too.

use crate::overview;
use crate::tree::{self, Branch};
use askama::Template;
use std::cmp::Reverse;
use whyhung_diagnose::words::bytes;
use whyhung_diagnose::{Class, Frame, Node, Ranks, Report};
use whyhung_snapshot::FrameKind;
use whyhung_snapshot::text::plain;

/// These keep the page quick to open at any size of job.
const MAX_GROUPS: usize = 500;
const MAX_RANK_CELLS: u64 = 4096;
const MAX_NODE_BOXES: usize = 256;
const MAX_BARS: usize = 8;

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    report: &'a Report,
    headline: String,
    tone: &'static str,
    rows: Vec<(&'static str, String)>,
    /// The program's frames, and all frames.
    trees: [(&'static str, Vec<Row>); 2],
    groups_left_out: usize,
    /// A box with a cell for each rank, or in a large job one cell for each node.
    map: Vec<MapNode>,
    by_rank: bool,
    bars: Vec<Bar>,
    breakdown: Vec<String>,
    gaps: Vec<String>,
}

enum Row {
    Open { title: Line, rest: Vec<Line>, members: String, suspect: bool, idle: bool },
    Close,
}

struct Line {
    name: String,
    source: String,
    path: String,
    class: &'static str,
}

struct MapNode {
    name: String,
    ranks: String,
    suspect: bool,
    cells: Vec<(u32, bool)>,
}

struct Bar {
    node: String,
    percent: u64,
    label: String,
}

mod filters {
    /// Escaping keeps markup out. This also keeps out the marks that reorder text.
    #[askama::filter_fn]
    pub fn plain(text: impl std::fmt::Display, _: &dyn askama::Values) -> askama::Result<String> {
        Ok(super::plain(&text.to_string()).into_owned())
    }
}

pub fn render(report: &Report) -> String {
    let groups = &report.groups[..report.groups.len().min(MAX_GROUPS)];
    let rows_of = |internal| {
        let mut rows = Vec::new();
        tree::build(groups, internal).iter().for_each(|branch| flatten(branch, &mut rows));
        rows
    };
    let suspects: Ranks = report.verdict.ranks.iter().copied().collect();
    let ranks: u64 = report.nodes.iter().map(|node| node.ranks.len()).sum();
    let by_rank = ranks <= MAX_RANK_CELLS && report.nodes.len() <= MAX_NODE_BOXES;
    let map_node = |node: &Node| MapNode {
        name: node.name.clone(),
        ranks: node.ranks.brief(),
        suspect: report.verdict.nodes.binary_search(&node.name).is_ok() || node.ranks.meets(&suspects),
        cells: if by_rank {
            node.ranks.iter().map(|rank| (rank, suspects.contains(rank))).collect()
        } else {
            Vec::new()
        },
    };
    let page = Page {
        report,
        headline: overview::headline(report),
        tone: match report.verdict.class {
            Class::Unknown => "unknown",
            class if class.is_hang() || class == Class::OomKill => "bad",
            _ => "fine",
        },
        rows: overview::rows(report),
        trees: [("short", rows_of(false)), ("full", rows_of(true))],
        groups_left_out: report.groups.len() - groups.len(),
        map: if ranks > 0 || report.nodes.len() > 1 { report.nodes.iter().map(map_node).collect() } else { Vec::new() },
        by_rank,
        bars: bars(&report.nodes),
        breakdown: report
            .memory
            .breakdown
            .iter()
            .filter(|_| !report.memory.shared)
            .map(|(kind, &amount)| format!("{kind} {}", bytes(amount)))
            .collect(),
        gaps: report.gaps.iter().map(overview::gap).collect(),
    };
    page.render().expect("the template only formats strings")
}

fn flatten(branch: &Branch, rows: &mut Vec<Row>) {
    let line = |frame: &&Frame| Line {
        name: frame.call.clone().unwrap_or_else(|| tree::name(frame)),
        source: if frame.call.is_some() { String::new() } else { tree::source(frame) },
        path: frame.file.clone().or(frame.module.clone()).unwrap_or_default(),
        class: match frame.kind {
            FrameKind::Kernel => "kernel",
            _ if frame.internal => "internal",
            _ => "own",
        },
    };
    let mut lines = branch.frames.iter().map(line);
    let here =
        || Line { name: "(no further frame)".into(), source: String::new(), path: String::new(), class: "internal" };
    let title = lines.next().unwrap_or_else(here);
    let suspect = branch.is_suspect() && branch.children.is_empty();
    rows.push(Row::Open { title, rest: lines.collect(), members: branch.members(), suspect, idle: branch.is_idle() });
    branch.children.iter().for_each(|child| flatten(child, rows));
    rows.push(Row::Close);
}

/// The nodes that came nearest to their limit. Without a limit, the scale is the largest peak.
fn bars(nodes: &[Node]) -> Vec<Bar> {
    let largest = nodes.iter().filter_map(|node| node.peak_bytes).max().unwrap_or(0);
    let bar = |node: &Node| {
        let peak = node.peak_bytes?;
        let percent = peak.saturating_mul(100).checked_div(node.limit_bytes.unwrap_or(largest))?.min(100);
        let limit = node.limit_bytes.map_or(", no limit".into(), |limit| format!(" of {}", bytes(limit)));
        Some(Bar { node: node.name.clone(), percent, label: format!("{}{limit}", bytes(peak)) })
    };
    let mut bars: Vec<Bar> = nodes.iter().filter_map(bar).collect();
    bars.sort_by_key(|bar| Reverse(bar.percent));
    bars.truncate(MAX_BARS);
    bars
}

//! usage: large_job RANKS NODES block|cyclic [FILE]
//!
//! Makes up the snapshots of a large MPI job in which one rank waits for a message, and reports on them. With FILE
//! it writes the snapshots there instead. `scripts/bench.d/merge` runs it.

use std::io::Write;
use std::time::{Duration, Instant};
use whyhung_report::{Class, Format, Knowledge, Report, render};
use whyhung_snapshot::{Frame, Job, Memory, Process, Sample, Snapshot, StacksBuilder, State, Thread, Trigger, store};

/// Where a spinning rank is caught differs from sample to sample.
const POLLING: [&str; 8] = [
    "opal_progress",
    "ucp_worker_progress",
    "uct_mm_iface_progress",
    "uct_rc_mlx5_iface_progress",
    "ucs_callbackq_dispatch",
    "ompi_request_default_wait",
    "opal_timer_linux_get_cycles",
    "mca_pml_ucx_progress",
];

fn frame(function: &str, line: Option<u32>) -> Frame {
    Frame { function: Some(function.into()), file: line.map(|_| "/src/solver.c".into()), line, ..Frame::default() }
}

fn node(index: u32, ranks: u32, nodes: u32, cyclic: bool) -> Snapshot {
    let mut stacks = StacksBuilder::default();
    let mut calls = |call: &str, site: &str, line: u32| {
        let outer = [
            frame("ompi_coll_base_sendrecv_actual", None),
            frame(call, None),
            frame(site, Some(line)),
            frame("time_step", Some(61)),
            frame("main", Some(98)),
        ];
        POLLING.map(|inner| stacks.add([frame(inner, None)].into_iter().chain(outer.clone())))
    };
    let (waiting, receiving) = (calls("MPI_Allreduce", "global_residual", 15), calls("MPI_Recv", "receive_halo", 9));
    let helpers = ["progress_engine", "ucs_async_thread_func"]
        .map(|entry| stacks.add(["epoll_wait", entry, "start_thread"].map(|name| frame(name, None))));
    let process = |rank: u32| {
        let pid = 10_000 + rank % 1_000_000 * 4;
        let spinning = |sample: u32| Sample {
            at_ms: i64::from(sample) * 150,
            state: Some(State::Running),
            cpu_us: Some(u64::from(sample) * 150_000),
            stack: Some(
                if rank == ranks / 3 { receiving } else { waiting }
                    [((rank * 3 + sample).wrapping_mul(2_654_435_761) >> 29) as usize],
            ),
            unchanged_frames: (sample > 0).then_some(4),
            ..Sample::default()
        };
        let main =
            Thread { tid: pid, name: "solver".into(), samples: (0..3).map(spinning).collect(), ..Thread::default() };
        let helper = |(number, stack)| {
            let sample = |sample: i64| Sample {
                at_ms: sample * 150,
                state: Some(State::Sleeping),
                cpu_us: Some(90),
                stack: Some(stack),
                ..Sample::default()
            };
            Thread {
                tid: pid + number,
                name: "solver".into(),
                blocked_ms: Some(3_600_000),
                samples: (0..3).map(sample).collect(),
                ..Thread::default()
            }
        };
        let threads = [main].into_iter().chain((1..).zip(helpers).map(helper)).collect();
        Process {
            pid,
            name: "solver".into(),
            step: Some("0".into()),
            rank: Some(rank),
            world_size: Some(ranks),
            threads,
            ..Process::default()
        }
    };
    let first = |node: u32| (u64::from(node) * u64::from(ranks) / u64::from(nodes)) as u32;
    let processes = if cyclic {
        (index..ranks).step_by(nodes as usize).map(process).collect()
    } else {
        (first(index)..first(index + 1)).map(process).collect()
    };
    let name = |node: u32| format!("n{node:05}");
    Snapshot {
        job: Job {
            id: Some("4711".into()),
            name: Some("solver".into()),
            nodes: (0..if index == 0 { nodes } else { 0 }).map(name).collect(),
            ..Job::default()
        },
        node: name(index),
        trigger: Trigger::Timeout,
        processes,
        stacks: stacks.finish(),
        memory: Some(Memory {
            peak_bytes: Some((200 + u64::from(index) % 40) << 30),
            limit_bytes: Some(256 << 30),
            oom_kills: Some(0),
            ..Memory::default()
        }),
        ..Snapshot::default()
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [ranks, nodes, layout, file @ ..] = &args[..] else {
        return Err("usage: large_job RANKS NODES block|cyclic [FILE]".into());
    };
    let (ranks, nodes): (u32, u32) = (ranks.parse()?, nodes.parse()?);
    let mut making = Duration::ZERO;
    let mut snapshots = (0..nodes).map(|index| {
        let start = Instant::now();
        let snapshot = node(index, ranks, nodes, layout == "cyclic");
        making += start.elapsed();
        snapshot
    });
    if let [file] = file {
        let mut file = std::fs::File::create(file)?;
        return Ok(snapshots.try_for_each(|snapshot| file.write_all(&store::encode(&snapshot)?))?);
    }
    let start = Instant::now();
    let report = Report::build(snapshots, &Knowledge::builtin());
    let merged = start.elapsed();
    let [text, yaml, html] = [Format::Text, Format::Yaml, Format::Html].map(|format| render(&report, format, false));
    assert_eq!((report.verdict.class, &report.verdict.ranks[..]), (Class::CollectiveMismatch, &[ranks / 3][..]));
    let seconds = [merged - making, start.elapsed() - merged].map(|time| time.as_secs_f64());
    println!("{:.3} {:.3} {} {} {}", seconds[0], seconds[1], text.lines().count(), yaml.len(), html.len());
    Ok(())
}

//! `whyhung list`.

use crate::admin::{Format, UserNames, table};
use anyhow::Context;
use serde::Serialize;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::process::ExitCode;
use whyhung_deliver::spool::{self, Entry};
use whyhung_deliver::{Finding, Record, report_directory::restart_suffix};
use whyhung_report::{Class, Confidence, Fault};
use whyhung_slurm::hostlist;
use whyhung_snapshot::{Time, Trigger};

const TOTALS_SHOWN: usize = 10;

/// Lists the reports in a spool, and sums them up by node, mount and class
#[derive(clap::Args)]
pub struct Args {
    /// Spools, or directories of spools gathered from several nodes [default: this node's]
    #[arg(value_name = "SPOOL")]
    spools: Vec<PathBuf>,
    /// Only from this time on: 2h or 7d ago, 2027-01-31, or 2027-01-31T08:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Time>,
    /// Only before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Time>,
    /// Only this user's jobs, by name or number
    #[arg(long, value_parser = uid)]
    user: Option<u32>,
    /// Only jobs with a snapshot from one of these nodes, as in n[1-4],gpu7
    #[arg(long, value_name = "NODES")]
    node: Option<String>,
    /// Only this class of verdict
    #[arg(long)]
    class: Option<Class>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

fn time(text: &str) -> Result<Time, String> {
    let date = text.parse().or_else(|_| format!("{text}T00:00:00Z").parse()).ok();
    let ago = || Some(Time(Time::now().0 - whyhung_settings::parse_duration(text).ok()?.as_millis() as i64));
    date.or_else(ago)
        .ok_or_else(|| "write a duration such as 2h or 7d, a date such as 2027-01-31, or 2027-01-31T08:00:00Z".into())
}

fn uid(text: &str) -> Result<u32, String> {
    let by_name = || Some(nix::unistd::User::from_name(text).ok()??.uid.as_raw());
    text.parse().ok().or_else(by_name).ok_or_else(|| "there is no such user".into())
}

/// One run of one job.
#[derive(Serialize)]
struct Row {
    time: Time,
    job: String,
    restart: u32,
    uid: u32,
    nodes: Vec<String>,
    trigger: Trigger,
    class: Class,
    fault: Fault,
    confidence: Confidence,
    summary: String,
    /// From the nodes' own snapshots, as is `mounts`.
    faulty_nodes: Vec<String>,
    mounts: Vec<String>,
    requeued: bool,
    delivered: bool,
}

#[derive(Serialize)]
struct Listing {
    reports: Vec<Row>,
    by_node: Vec<Total>,
    by_mount: Vec<Total>,
    by_class: Vec<Total>,
}

#[derive(Serialize)]
struct Total {
    name: String,
    jobs: usize,
    /// Those in which a node or a filesystem was at fault.
    site_faults: usize,
}

pub fn main(args: &Args) -> anyhow::Result<ExitCode> {
    let nodes = args
        .node
        .as_deref()
        .map(|list| hostlist::expand(list).with_context(|| format!("{list:?} is not a list of nodes")))
        .transpose()?;
    let own = Some(PathBuf::from(spool::PATH)).filter(|own| args.spools.is_empty() && own.exists());
    let mut runs: HashMap<_, Vec<_>> = HashMap::new();
    for root in args.spools.iter().chain(&own) {
        for entry in spool::entries(root).context("cannot read the spool")? {
            match entry.record() {
                Ok(record) => {
                    runs.entry((record.uid, record.job.clone(), record.restart)).or_default().push((record, entry))
                }
                Err(error) => eprintln!("whyhung: skipping {}: {error}", entry.path().display()),
            }
        }
    }
    let wanted = |row: &Row| {
        args.since.is_none_or(|since| row.time >= since)
            && args.until.is_none_or(|until| row.time < until)
            && args.user.is_none_or(|uid| row.uid == uid)
            && args.class.is_none_or(|class| row.class == class)
            && nodes.as_ref().is_none_or(|nodes| row.nodes.iter().any(|node| nodes.contains(node)))
    };
    let mut reports: Vec<_> = runs.into_values().filter_map(row).filter(wanted).collect();
    reports.sort_by(|a, b| (a.time, &a.job).cmp(&(b.time, &b.job)));
    let listing = Listing {
        by_node: totals(
            reports.iter().flat_map(|row| row.nodes.iter().map(|node| (node.clone(), row.faulty_nodes.contains(node)))),
        ),
        by_mount: totals(reports.iter().flat_map(|row| row.mounts.iter().map(|mount| (mount.clone(), true)))),
        by_class: totals(reports.iter().map(|row| (row.class.to_string(), row.fault.is_sites()))),
        reports,
    };
    args.format.print(&listing, as_text)?;
    Ok(ExitCode::SUCCESS)
}

/// The merged verdict if one of the spools has it, or else the most telling of the nodes' own.
fn row(mut captures: Vec<(Record, Entry)>) -> Option<Row> {
    captures.sort_by_key(|(record, _)| record.time);
    let records = || captures.iter().map(|(record, _)| record);
    let on_nodes = || records().filter_map(|record| Some((record, record.on_node.as_ref()?)));
    let merged = records().filter_map(|record| record.whole_job.as_ref()).next_back();
    let finding =
        merged.or_else(|| on_nodes().map(|(_, finding)| finding).max_by_key(|finding| finding.concerns_site()));
    let Finding { class, fault, confidence, summary, .. } = finding.cloned().unwrap_or_default();
    let at_fault = || on_nodes().filter(|(_, finding)| finding.concerns_site());
    let last = records().next_back()?;
    Some(Row {
        time: last.time,
        job: last.job.clone(),
        restart: last.restart,
        uid: last.uid,
        nodes: distinct(records().map(|record| record.node.clone())),
        trigger: records().map(|record| record.trigger).max()?,
        class,
        fault,
        confidence,
        summary,
        faulty_nodes: distinct(at_fault().map(|(record, _)| record.node.clone())),
        mounts: distinct(at_fault().filter_map(|(_, finding)| finding.mount.clone())),
        requeued: records().any(|record| record.requeued),
        delivered: !captures.iter().any(|(_, entry)| entry.is_pending()),
    })
}

fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    names.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

/// The worst first.
fn totals(occurrences: impl Iterator<Item = (String, bool)>) -> Vec<Total> {
    let mut counts: BTreeMap<String, (usize, usize)> = BTreeMap::new();
    for (name, is_site_fault) in occurrences {
        let (jobs, site_faults) = counts.entry(name).or_default();
        *jobs += 1;
        *site_faults += usize::from(is_site_fault);
    }
    let mut totals: Vec<_> =
        counts.into_iter().map(|(name, (jobs, site_faults))| Total { name, jobs, site_faults }).collect();
    totals.sort_by_key(|total| std::cmp::Reverse((total.site_faults, total.jobs)));
    totals
}

fn as_text(listing: &Listing) -> String {
    if listing.reports.is_empty() {
        return "No reports.\n".into();
    }
    let mut users = UserNames::default();
    let rows = listing.reports.iter().map(|row| {
        let job = format!("{}{}", row.job, restart_suffix(row.restart));
        let nodes = match &row.nodes[..] {
            [first, _, _, ..] => format!("{first} +{}", row.nodes.len() - 1),
            few => few.join(","),
        };
        let notes = [
            row.mounts.join(" "),
            if row.requeued { "requeued" } else { "" }.into(),
            if row.delivered { "" } else { "undelivered" }.into(),
        ];
        let notes = notes.into_iter().filter(|note| !note.is_empty()).collect::<Vec<_>>().join(", ");
        [
            row.time.to_string(),
            job,
            users.of(row.uid),
            nodes,
            row.trigger.to_string(),
            row.class.to_string(),
            row.fault.to_string(),
            notes,
        ]
    });
    let mut text = table(["TIME", "JOB", "USER", "NODES", "TRIGGER", "CLASS", "FAULT", "NOTES"], rows);
    for (name, totals) in [("NODE", &listing.by_node), ("MOUNT", &listing.by_mount), ("CLASS", &listing.by_class)] {
        let rows = totals
            .iter()
            .take(TOTALS_SHOWN)
            .map(|total| [total.name.clone(), total.jobs.to_string(), total.site_faults.to_string()]);
        text.extend(
            (!totals.is_empty()).then(|| format!("\n{}", table([name, "JOBS", "NODE OR FILESYSTEM FAULTS"], rows))),
        );
    }
    text
}

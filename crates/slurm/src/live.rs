//! Looks at a running job on all its nodes. The watchers take the snapshots, so the owner needs no privilege; a short
//! step of the job carries them back.

use crate::controller::{Controller, JobState};
use crate::look::{Case, Manner};
use crate::runtime::{self, Runtime};
use nix::unistd::{Uid, User};
use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use whyhung_capture::{MOST_SAMPLES, SAMPLE_INTERVAL};
use whyhung_snapshot::{Gap, Snapshot, Trigger, store};
use whyhung_worker::{Identity, Options};

/// The hidden subcommand that the step runs.
pub const RELAY_COMMAND: &str = "slurm-relay";
/// The file in the job's runtime directory that is locked during a look that its owner has asked for.
const ASKED: &str = "asked";
const LIMIT: Duration = Duration::from_secs(90);
/// More than the longest look.
const ANSWER_LIMIT: Duration = Duration::from_secs(60);
/// `srun` splits lines of more than 1024 bytes, and may then mix them.
const BYTES_PER_LINE: usize = 480;
/// A request to a watcher is the number of samples, and a byte with these flags.
const LINES: u8 = 1;
const STOP: u8 = 2;
/// How long a request waits for the look of the one before it.
const QUEUE_LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug)]
pub struct Wish {
    pub samples: u8,
    pub lines: bool,
    /// Running threads may be stopped where they cannot be sampled.
    pub stop: bool,
}

/// The snapshots, and the name of the job's report directory.
pub fn snap(job: &str, wish: Wish) -> io::Result<(Vec<Snapshot>, PathBuf)> {
    let controller = Controller::default();
    let states =
        whyhung_worker::attempt(Options::default(), LIMIT, || controller.job(job)).map_err(io::Error::other)?;
    let first = &states[0];
    let refusal = match (first.array, Uid::effective()) {
        (Some((array, _)), _) if states.len() > 1 => format!("job {job} is an array: name one task, as in {array}_1"),
        _ if !first.is_running() => format!("job {job} is not running: it is {}", first.state),
        (_, caller) if !caller.is_root() && caller.as_raw() != first.uid => {
            format!("job {job} belongs to another user")
        }
        _ => String::new(),
    };
    if !refusal.is_empty() {
        return Err(io::Error::other(refusal));
    }
    // Slurm lets only the owner add a step.
    let owner = User::from_uid(first.uid.into())?.map(|user| Identity {
        uid: first.uid,
        gid: user.gid.as_raw(),
        groups: vec![],
    });
    let options = Options { user: owner.as_ref().filter(|_| Uid::effective().is_root()), ..Options::default() };
    let mut snapshots =
        whyhung_worker::attempt(options, LIMIT, || gather(&controller, &states, wish)).map_err(io::Error::other)?;
    snapshots[0].job.nodes = states.iter().flat_map(|state| state.nodes.clone()).collect();
    let (id, task) = first.array.map_or((first.id, None), |(array, task)| (array, Some(task)));
    Ok((snapshots, crate::report_directory_name(id, task, first.restarts)))
}

/// At least one snapshot. Call it as the owner, in a worker.
pub(crate) fn gather(controller: &Controller, components: &[JobState], wish: Wish) -> io::Result<Vec<Snapshot>> {
    let (mut snapshots, mut failures) = (Vec::new(), Vec::new());
    for component in components {
        let is_here = component.nodes.len() == 1 && Runtime::of(component.id).has(runtime::ASK);
        let answers = if is_here { vec![ask(component.id, wish)?] } else { through_step(controller, component, wish)? };
        for answer in answers {
            match answer.starts_with(&store::MAGIC) {
                true => snapshots.extend(store::decode(&answer[..]).map_err(io::Error::other)?.flatten()),
                false => failures.push(String::from_utf8_lossy(&answer).into_owned()),
            }
        }
    }
    let first = snapshots
        .first_mut()
        .ok_or_else(|| io::Error::other(failures.first().map_or("no node answered", String::as_str)))?;
    first.gaps.extend(failures.iter().map(|why| Gap::new("a node's snapshot", why)));
    Ok(snapshots)
}

fn through_step(controller: &Controller, job: &JobState, wish: Wish) -> io::Result<Vec<Vec<u8>>> {
    let (id, nodes) = (job.id.to_string(), job.nodes.len().to_string());
    let mut srun = controller.command("srun");
    srun.args(["--jobid", &id, "--nodes", &nodes, "--ntasks", &nodes, "--ntasks-per-node=1", "--cpus-per-task=1"]);
    srun.args(["--overlap", "--mem=0", "--gres=none", "--mpi=none", "--cpu-bind=none", "--immediate=20", "--time=2"]);
    srun.args(["--job-name=whyhung", "--whyhung=off", "--chdir=/", "--input=none", "--label", "--quiet"]);
    // After an upgrade the kernel marks the name of a running watcher's program.
    let program = std::env::current_exe()?.with_file_name("whyhung");
    srun.arg(program).args([RELAY_COMMAND, &id, &wish.samples.to_string(), &wish.lines.to_string()]);
    srun.args(wish.stop.then_some("--stop"));
    let output = srun.output().map_err(|error| io::Error::other(format!("srun: {error}")))?;
    let mut by_task: BTreeMap<&str, Vec<u8>> = BTreeMap::new();
    let text = String::from_utf8_lossy(&output.stdout);
    for (task, line) in text.lines().filter_map(|line| line.split_once(": ")) {
        // A site's task prolog may print too.
        by_task
            .entry(task)
            .or_default()
            .extend(line.strip_prefix("whyhung ").and_then(|line| hex::decode(line).ok()).unwrap_or_default());
    }
    match by_task.is_empty() {
        true => Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned())),
        false => Ok(by_task.into_values().collect()),
    }
}

/// Runs on each node, in the step.
pub fn relay(job: u32, wish: Wish) -> io::Result<()> {
    let answer = ask(job, wish).unwrap_or_else(|error| error.to_string().into());
    let mut out = io::BufWriter::new(io::stdout().lock());
    answer.chunks(BYTES_PER_LINE).try_for_each(|chunk| writeln!(out, "whyhung {}", hex::encode(chunk)))?;
    out.flush()
}

/// The watcher's answer: a snapshot file, or a sentence.
fn ask(job: u32, wish: Wish) -> io::Result<Vec<u8>> {
    let failed = |error| {
        io::Error::other(format!("the watcher of job {job} on {} does not answer: {error}", runtime::host_name()))
    };
    let mut watcher = UnixStream::connect(Runtime::of(job).path(runtime::ASK)).map_err(failed)?;
    watcher.set_read_timeout(Some(ANSWER_LIMIT))?;
    // A refusal may come, and the socket close, before the request is read.
    let _ = watcher.write_all(&[wish.samples, u8::from(wish.lines) * LINES + u8::from(wish.stop) * STOP]);
    let mut answer = Vec::new();
    match watcher.read_to_end(&mut answer) {
        Err(error) if answer.is_empty() => Err(failed(error)),
        _ => Ok(answer),
    }
}

/// The watcher's side. `asker` has been checked.
pub(crate) fn serve(case: &Case, mut asker: UnixStream, asker_pid: u32) {
    let mut answer = || {
        asker.set_read_timeout(Some(Duration::from_secs(2)))?;
        asker.set_write_timeout(Some(Duration::from_secs(10)))?;
        let mut wish = [0; 2];
        asker.read_exact(&mut wish)?;
        // The owner must not be able to multiply what a look costs root.
        let turn = case.runtime.open(ASKED)?;
        if runtime::retry(Instant::now() + QUEUE_LIMIT, || turn.try_lock().ok()).is_none() {
            return asker.write_all(b"another look at the job is still under way");
        }
        let (usual, samples) = (Manner::unhurried(Trigger::Manual), u32::from(wish[0]).clamp(1, MOST_SAMPLES));
        let (lines, may_stop) = (wish[1] & LINES != 0, wish[1] & STOP != 0);
        let hold_until = usual.hold_until + SAMPLE_INTERVAL * samples;
        let manner = Manner { hold_until, samples, lines, may_stop, ..usual };
        let mut snapshot = case.look(manner, || ());
        snapshot.processes.retain(|process| process.pid != asker_pid);
        snapshot.gaps.retain(|gap| gap.pid != Some(asker_pid));
        asker.write_all(&store::encode(&snapshot)?)
    };
    let _ = answer();
}

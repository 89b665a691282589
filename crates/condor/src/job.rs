//! What the job's and the machine's ads say about this run.

use crate::ad::Ad;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use whyhung_settings::{Settings, Stall, parse_duration};
use whyhung_snapshot::{Scheduler, Snapshot, Time};
use whyhung_supervise::Signal;

/// HTCondor's default, for a machine whose own is an expression.
const VACATE_TIME: Duration = Duration::from_secs(600);

pub struct Job {
    pub ad: Ad,
    pub machine: Ad,
    pub settings: Settings,
    pub started: SystemTime,
}

impl Job {
    pub fn cluster(&self) -> u64 {
        self.ad.number("ClusterId").unwrap_or(0)
    }

    pub fn id(&self) -> String {
        format!("{}.{}", self.cluster(), self.ad.number("ProcId").unwrap_or(0))
    }

    /// How many runs came before this one, for whatever reason.
    pub fn restart(&self) -> u32 {
        self.ad.number("NumJobStarts").unwrap_or(0) as u32
    }

    pub fn submitted(&self) -> Time {
        Time(self.ad.number("QDate").map_or(0, |seconds| (seconds as i64).saturating_mul(1000)))
    }

    /// Names this run in a request. Unlike `NumShadowStarts`, it stays the same when the schedd restarts.
    pub fn run(&self) -> &str {
        self.ad.expression("JobCurrentStartDate").unwrap_or("undefined")
    }

    pub fn is_watched(&self) -> bool {
        let opted_out = self.ad.flag("Whyhung") == Some(false) || self.ad.text("Whyhung").as_deref() == Some("off");
        self.settings.enabled && !opted_out && self.ad.flag("InteractiveJob") != Some(true)
    }

    pub fn has_io_proxy(&self) -> bool {
        self.ad.flag("WantIOProxy") == Some(true)
    }

    /// The job's access point has `submit.conf`, whose transform sets this attribute.
    pub fn has_policy(&self) -> bool {
        self.ad.expression("WhyhungAvoidSeconds").is_some()
    }

    pub fn stall(&self) -> Result<Option<Stall>, String> {
        let asked = match self.ad.expression("WhyhungStall") {
            Some(_) => {
                Some(duration_text(&self.ad, "WhyhungStall").parse().map_err(|why| format!("WhyhungStall: {why}"))?)
            }
            None => None,
        };
        Ok(self.settings.stall(asked))
    }

    /// The first time at which the job is known to be over its limit.
    pub fn deadline(&self) -> Option<SystemTime> {
        let (ad, machine) = (&self.ad, &self.machine);
        let stated = |ad| parse_duration(&duration_text(ad, "WhyhungLimit")).ok();
        let from_start = [ad.seconds("AllowedExecuteDuration"), stated(ad), stated(machine)];
        let dates = [
            ad.seconds("ShadowBday")
                .zip(ad.seconds("AllowedJobDuration"))
                .map(|(from, long)| from.saturating_add(long)),
            ad.seconds("TimerRemove"),
            machine.seconds("GLIDEIN_ToDie"),
        ];
        let from_start = from_start.into_iter().filter_map(|limit| self.started.checked_add(limit?));
        from_start.chain(dates.into_iter().filter_map(|date| UNIX_EPOCH.checked_add(date?))).min()
    }

    /// The time from the soft kill to SIGKILL. Most of it must be left to the job.
    pub fn vacate_time(&self) -> Duration {
        let machine = self.machine.seconds("MachineMaxVacateTime").unwrap_or(VACATE_TIME);
        self.ad.seconds("JobMaxVacateTime").map_or(machine, |asked| asked.min(machine))
    }

    pub fn soft_kills(&self) -> Vec<Signal> {
        let signal = |name| match self.ad.text(name) {
            Some(text) => text.to_uppercase().parse().ok(),
            None => Signal::try_from(self.ad.number(name)? as i32).ok(),
        };
        let usual = signal("KillSig").unwrap_or(Signal::SIGTERM);
        [Some(usual), signal("RemoveKillSig"), signal("HoldKillSig")].into_iter().flatten().collect()
    }

    pub fn describe(&self, snapshot: &mut Snapshot) {
        let program = self.ad.text("Cmd").and_then(|path| Some(Path::new(&path).file_name()?.display().to_string()));
        let job = &mut snapshot.job;
        (job.scheduler, job.id, job.restart) = (Some(Scheduler::Htcondor), Some(self.id()), self.restart());
        let program = program.filter(|name| name != "condor-wrapper");
        job.name = self.ad.text("JobBatchName").or(program).or(job.name.take());
        if let Some(machine) = self.machine.text("Machine") {
            snapshot.node = machine;
        }
    }
}

/// A string as it stands, and a number as seconds, which is what numbers mean in HTCondor.
fn duration_text(ad: &Ad, name: &str) -> String {
    let seconds = ad.number(name).map(|seconds| format!("{seconds}s"));
    seconds.or_else(|| ad.text(name)).unwrap_or_else(|| ad.expression(name).unwrap_or_default().to_owned())
}

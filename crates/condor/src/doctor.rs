//! Checks this machine's HTCondor configuration.

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use whyhung_settings::Check;

/// A knob as one daemon sees it. `None` means that HTCondor is not installed or does not answer.
fn knob(daemon: &str, name: &str) -> Option<String> {
    let ask = || {
        let answer = Command::new("condor_config_val").args(["-subsystem", daemon, name]).output().ok()?;
        Some(if answer.status.success() {
            String::from_utf8_lossy(&answer.stdout).trim().to_owned()
        } else {
            String::new()
        })
    };
    whyhung_worker::run(Default::default(), Duration::from_secs(10), ask).ok()?
}

fn lists(list: &str, name: &str) -> bool {
    list.split([',', ' ']).any(|item| item.eq_ignore_ascii_case(name))
}

/// Empty where HTCondor is not installed, and where it runs neither a startd nor a schedd.
pub fn checks(prefix: &Path) -> Vec<Check> {
    let Some(daemons) = knob("MASTER", "DAEMON_LIST") else { return Vec::new() };
    let value = |daemon, name| knob(daemon, name).unwrap_or_default();
    let directory = value("MASTER", "LOCAL_CONFIG_DIR");
    let directory = directory.rsplit([',', ' ']).find(|path| !path.is_empty()).unwrap_or("/etc/condor/config.d");
    let link = |name| {
        let file = prefix.join(format!("share/whyhung/condor/{name}.conf"));
        format!("ln -sf {} {directory}/99-whyhung-{name}.conf && condor_reconfig", file.display())
    };
    let mut checks = Vec::new();
    let mut check = |name, holds: bool, fine: &str, problem: &str, fix: String| {
        checks.push(if holds { Check::ok(name, fine) } else { Check::problem(name, problem, fix) });
    };
    if lists(&daemons, "STARTD") {
        let (wrapper, ours) = (value("STARTER", "USER_JOB_WRAPPER"), prefix.join("libexec/whyhung/condor-wrapper"));
        let is_ours =
            ours.canonicalize().is_ok_and(|ours| Path::new(&wrapper).canonicalize().is_ok_and(|set| set == ours));
        let problem = match wrapper.as_str() {
            "" => "the starter has no USER_JOB_WRAPPER".to_owned(),
            other => format!("the starter's USER_JOB_WRAPPER is {other}; whyhung's would run jobs through it"),
        };
        check("USER_JOB_WRAPPER", is_ours, &wrapper, &problem, link("execute"));
        let (site_wrapper, names) = (value("STARTD", "USER_JOB_WRAPPER"), value("STARTD", "STARTD_ATTRS"));
        if is_ours && !site_wrapper.is_empty() && site_wrapper != wrapper {
            check(
                "site's wrapper",
                lists(&names, "WhyhungWrapper") && lists(&names, "WhyhungSiteWrapper"),
                &format!("jobs still run through {site_wrapper}"),
                "the machine ad does not name it, since a later line replaces STARTD_ATTRS",
                "STARTD_ATTRS = $(STARTD_ATTRS) WhyhungWrapper WhyhungSiteWrapper".into(),
            );
        }
        let prefixes = value("STARTER", "CHIRP_DELAYED_UPDATE_PREFIX");
        let is_allowed = ["*", "Chirp*", "ChirpWhyhung*"].iter().any(|pattern| lists(&prefixes, pattern));
        let is_off = |name: &&str| knob("STARTER", name).is_some_and(|value| value.eq_ignore_ascii_case("false"));
        let switch = ["ENABLE_CHIRP", "ENABLE_CHIRP_DELAYED"].into_iter().find(is_off);
        let fix = match switch {
            Some(name) => format!("{name} = true"),
            None => "CHIRP_DELAYED_UPDATE_PREFIX = $(CHIRP_DELAYED_UPDATE_PREFIX), ChirpWhyhung*".into(),
        };
        check(
            "Chirp",
            is_allowed && switch.is_none(),
            "verdicts reach the job's ad",
            "no verdict can reach the job's ad",
            fix,
        );
    }
    if lists(&daemons, "SCHEDD") {
        let names = ["JOB_TRANSFORM_NAMES", "SYSTEM_PERIODIC_HOLD_NAMES", "SYSTEM_PERIODIC_RELEASE_NAMES"];
        let lacking: Vec<_> = names.into_iter().filter(|name| !lists(&value("SCHEDD", name), "Whyhung")).collect();
        let problem = format!("Whyhung is not in {}, so no job is held or rerun for us", lacking.join(", "));
        check("schedd's policy", lacking.is_empty(), "it holds and releases jobs as asked", &problem, link("submit"));
    }
    checks
}

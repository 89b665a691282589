//! Checks that Slurm is set up for whyhung.

use crate::controller::Controller;
use std::collections::HashMap;
use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use whyhung_settings::{Check, Method, Settings};

const PLUGIN: &str = "lib/whyhung/spank_whyhung.so";

/// Empty where Slurm is not installed.
pub fn checks(prefix: &Path, settings: &Settings) -> Vec<Check> {
    let controller = Controller::default();
    if controller
        .command("scontrol")
        .arg("--version")
        .output()
        .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    {
        return Vec::new();
    }
    let config = match controller.run("scontrol", &["show", "config"]) {
        Ok(text) => Config::parse(&text),
        Err(why) => return vec![Check::problem("Slurm", why.to_string(), "start slurmctld, or set SLURM_CONF")],
    };
    let hooks = [("Prolog", "prolog"), ("Epilog", "epilog"), ("UnkillableStepProgram", "unkillable")];
    let hooks = hooks.map(|(key, program)| hook(&config, key, &prefix.join(format!("sbin/whyhung-{program}"))));
    let rest = [gate(&config, settings), cgroups(&config), hold(&config, settings)];
    [plugin(&controller, &config, &prefix.join(PLUGIN))].into_iter().chain(hooks).chain(rest).collect()
}

/// A key has several values where Slurm lists `Prolog[0]` and `Prolog[1]`.
struct Config(HashMap<String, Vec<String>>);

impl Config {
    fn parse(text: &str) -> Self {
        let mut values: HashMap<String, Vec<String>> = HashMap::new();
        for (key, value) in
            text.lines().filter_map(|line| line.split_once(" = ")).filter(|(_, value)| *value != "(null)")
        {
            values.entry(key.split(['[', ' ']).next().unwrap_or(key).into()).or_default().push(value.trim().into());
        }
        Self(values)
    }

    fn all(&self, key: &str) -> &[String] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    fn get(&self, key: &str) -> &str {
        self.all(key).first().map_or("", String::as_str)
    }
}

fn matching(pattern: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten()
}

/// The lines of a plugstack file and of those that it includes.
fn stack_lines(file: &Path, depth: u32) -> Vec<String> {
    let text = fs::read_to_string(file).unwrap_or_default();
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    let expand = |line: &str| match line.strip_prefix("include") {
        Some(pattern) if depth < 4 => {
            matching(&file.with_file_name(pattern.trim())).flat_map(|file| stack_lines(&file, depth + 1)).collect()
        }
        _ => vec![line.to_owned()],
    };
    lines.flat_map(expand).collect()
}

fn plugin(controller: &Controller, config: &Config, plugin: &Path) -> Check {
    const NAME: &str = "plugin";
    let conf = std::env::var("SLURM_CONF").unwrap_or_else(|_| config.get("SLURM_CONF").into());
    let stack =
        Path::new(&conf).with_file_name(config.all("PlugStackConfig").first().map_or("plugstack.conf", String::as_str));
    let (wanted, version) = (format!("optional {}", plugin.display()), config.get("SLURM_VERSION"));
    let rebuild = format!(
        "install whyhung's plugin for Slurm {version}, or build it: SLURM_INCLUDE_DIR=... scripts/install PREFIX"
    );
    let Some(line) = stack_lines(&stack, 0).into_iter().find(|line| line.contains("spank_whyhung")) else {
        return Check::problem(
            NAME,
            format!("{} does not load it", stack.display()),
            format!("add this line to it: {wanted}"),
        );
    };
    if !line.starts_with("optional") {
        return Check::problem(
            NAME,
            "it is `required`, so a fault of ours would fail jobs",
            format!("in {}, write: {wanted}", stack.display()),
        );
    }
    // Slurm's own loader is the judge of whether the plugin fits.
    let help = controller
        .command("srun")
        .arg("--help")
        .output()
        .map(|output| [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned()));
    match help {
        Ok([options, _]) if options.contains("--whyhung-dir") => Check::ok(NAME, format!("Slurm {version} loads it")),
        Ok([_, errors]) => Check::problem(
            NAME,
            format!("Slurm {version} does not load it: {}", errors.lines().next().unwrap_or("it is missing")),
            rebuild,
        ),
        Err(why) => Check::problem(NAME, format!("srun: {why}"), "put Slurm's commands on PATH"),
    }
}

fn hook(config: &Config, key: &'static str, ours: &Path) -> Check {
    let (name, theirs) = (ours.file_name().unwrap_or_default().to_string_lossy(), config.all(key));
    let programs: Vec<_> = theirs.iter().flat_map(|pattern| matching(Path::new(pattern))).collect();
    let calls_ours =
        |script: String| script.lines().any(|line| line.split('#').next().is_some_and(|code| code.contains(&*name)));
    let runs_ours = |program: &&PathBuf| {
        program.canonicalize().is_ok_and(|real| real.ends_with(&*name))
            || fs::read_to_string(program).is_ok_and(calls_ours)
    };
    let is_executable = |program: &Path| program.metadata().is_ok_and(|file| file.permissions().mode() & 0o100 != 0);
    let (line, ours) = (format!("in slurm.conf: {key}={}", ours.display()), ours.display());
    match (programs.iter().find(runs_ours), theirs.first()) {
        (Some(program), _) if is_executable(program) => Check::ok(key, program.display().to_string()),
        (Some(program), _) => Check::problem(key, "it is not executable", format!("chmod +x {}", program.display())),
        (None, None) => Check::problem(key, "it is not set", line),
        (None, Some(missing)) if missing.contains(&*name) => {
            Check::problem(key, format!("{missing} does not exist"), line)
        }
        (None, Some(pattern)) => {
            let fix = match Path::new(pattern).parent().filter(|_| pattern.ends_with("/*")) {
                Some(dir) => format!("to run both: ln -s {ours} {}/", dir.display()),
                None => format!("to run both, add this line near the top of {pattern}: {ours} || true"),
            };
            Check::problem(key, format!("{pattern} does not run {name}"), fix)
        }
    }
}

fn gate(config: &Config, settings: &Settings) -> Check {
    let proctrack = config.get("ProctrackType");
    match (settings.trigger, proctrack) {
        (Method::Timer, _) => Check::ok("gate", "not used: `trigger: timer` sees time limits only"),
        (_, "proctrack/cgroup" | "proctrack/linuxproc") => Check::ok("gate", format!("it can arm with {proctrack}")),
        _ => Check::problem(
            "gate",
            format!("it cannot arm with {proctrack}, so only the timer works"),
            "in slurm.conf: ProctrackType=proctrack/cgroup; or in the settings: trigger: timer",
        ),
    }
}

fn cgroups(config: &Config) -> Check {
    let counts_memory = config.get("ConstrainRAMSpace") == "yes" || config.get("JobAcctGatherType").ends_with("cgroup");
    match config.get("ProctrackType") {
        "proctrack/cgroup" if counts_memory => {
            Check::ok("job cgroups", "they hold the job's processes and count its memory")
        }
        "proctrack/cgroup" => Check::warning(
            "job cgroups",
            "they do not count memory, so reports have no figures",
            "in cgroup.conf: ConstrainRAMSpace=yes",
        ),
        _ => Check::warning(
            "job cgroups",
            "without them, daemonised processes and stuck jobs are not seen",
            "in slurm.conf: ProctrackType=proctrack/cgroup",
        ),
    }
}

fn hold(config: &Config, settings: &Settings) -> Check {
    let timeout: f32 = config.get("MessageTimeout").trim_end_matches(" sec").parse().unwrap_or(10.0);
    let detail = format!("{:?}, and Slurm's MessageTimeout is {timeout}s", settings.max_hold);
    match settings.max_hold.as_secs_f32() <= timeout / 2.0 {
        true => Check::ok("max_hold", detail),
        false => Check::problem(
            "max_hold",
            detail + ": nodes may count as not responding",
            format!("in the settings: max_hold: {}ms", timeout * 200.0),
        ),
    }
}

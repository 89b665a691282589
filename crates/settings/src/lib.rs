//! The site's settings file.

mod check;
mod duration;
mod values;

pub use check::{Check, Status};
pub use duration::{BadDuration, parse_duration};

use serde::Deserialize;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;
use whyhung_diagnose::Class;

pub const PATH: &str = "/etc/whyhung/config.yaml";
const MAX_BYTES: u64 = 64 << 10;

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct Error {
    path: PathBuf,
    problem: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "lines of the form `key: value`")]
pub struct Settings {
    pub enabled: bool,
    #[serde(deserialize_with = "values::partitions")]
    pub partitions: Partitions,
    pub trigger: Method,
    #[serde(deserialize_with = "values::hold")]
    pub max_hold: Duration,
    #[serde(deserialize_with = "values::period")]
    pub tick: Duration,
    #[serde(deserialize_with = "values::period_or_off")]
    pub stall_after: Option<Duration>,
    pub stall_action: StallAction,
    /// Whether a job that ends badly gets our line in its error output.
    pub output_line: bool,
    pub requeue: RequeueSettings,
    pub spool: SpoolSettings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            enabled: true,
            partitions: Partitions::All,
            trigger: Method::Gate,
            max_hold: Duration::from_secs(2),
            tick: Duration::from_secs(60),
            stall_after: None,
            stall_action: StallAction::Report,
            output_line: true,
            requeue: RequeueSettings::default(),
            spool: SpoolSettings::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Partitions {
    All,
    Only(Vec<String>),
}

impl Partitions {
    pub fn include(&self, partition: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.iter().any(|name| name == partition),
        }
    }
}

/// How the moment before the kill is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    Gate,
    Timer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StallAction {
    Report,
    End,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "the keys `mode`, `classes` and `max_attempts`")]
pub struct RequeueSettings {
    pub mode: RequeueMode,
    /// `None` leaves it to the diagnosis.
    pub classes: Option<Vec<Class>>,
    /// A job that has been restarted this often is not requeued again.
    pub max_attempts: u32,
}

impl Default for RequeueSettings {
    fn default() -> Self {
        Self { mode: RequeueMode::OptIn, classes: None, max_attempts: 2 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RequeueMode {
    Advise,
    OptIn,
    Auto,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "the keys `max_age` and `max_size`")]
pub struct SpoolSettings {
    #[serde(deserialize_with = "values::age")]
    pub max_age: Duration,
    #[serde(deserialize_with = "values::size")]
    pub max_size: u64,
}

impl Default for SpoolSettings {
    fn default() -> Self {
        Self { max_age: Duration::from_secs(30 * 86400), max_size: 256 << 20 }
    }
}

/// Early detection, as a job asks for it: `DURATION[,end]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stall {
    pub after: Duration,
    pub end: bool,
}

impl std::str::FromStr for Stall {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (duration, end) = match text.split_once(',') {
            None => (text, false),
            Some((duration, "end")) => (duration, true),
            Some((_, other)) => return Err(format!("only `end` may follow the comma, not {other:?}")),
        };
        match parse_duration(duration).map_err(|error| error.to_string())? {
            after if after.as_secs() == 0 => Err("the duration must be at least 1s".into()),
            after => Ok(Self { after, end }),
        }
    }
}

impl Settings {
    /// The site's settings, or the defaults if it has no file.
    pub fn load() -> Result<Self, Error> {
        Self::read(Path::new(PATH))
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        match File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(error.to_string()),
            Ok(length) if length as u64 > MAX_BYTES => Err(format!("larger than {} KiB", MAX_BYTES >> 10)),
            Ok(_) => Self::parse(&String::from_utf8_lossy(&bytes)),
        }
        .map_err(|problem| Error { path: path.to_owned(), problem })
    }

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}');
        whyhung_yaml::check(text).map_err(|error| error.to_string())?;
        // A file of comments alone is YAML's null.
        let parsed: Result<Option<Self>, _> = serde_yaml::from_str(text);
        parsed.map(Option::unwrap_or_default).map_err(|error| match error.location() {
            // The library leaves the place out when it is the very start.
            Some(place) if place.index() == 0 => format!("{error} at line 1"),
            _ => error.to_string(),
        })
    }

    /// What a job asked for, or else the site's default.
    pub fn stall(&self, asked: Option<Stall>) -> Option<Stall> {
        asked.or(self.stall_after.map(|after| Stall { after, end: self.stall_action == StallAction::End }))
    }
}

#[cfg(test)]
mod tests;

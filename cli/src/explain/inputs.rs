//! What `explain` is given: reports, their directories, snapshots and pasted text.

use anyhow::{Context, Result, bail, ensure};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use whyhung_deliver::report_directory;
use whyhung_paste::{MAX_BYTES, Paste};
use whyhung_report::{Gap, Knowledge, REPORT_FORMAT, Report};
use whyhung_snapshot::{Snapshot, store, text};

pub fn name(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { path.display().to_string() }
}

const GZIP: &[u8] = b"\x1f\x8b";
/// How the files of other packers start, and what unpacks them.
const PACKED: [(&[u8], &str); 3] = [(b"\xfd7zX", "unxz"), (b"BZh9", "bunzip2"), (b"PK\x03\x04", "unzip")];

type Snapshots = Box<dyn Iterator<Item = Result<Snapshot, store::Error>>>;

#[derive(Default)]
pub struct Inputs {
    /// They are unpacked only as the merge asks for them. Each has the name of its source.
    snapshots: Vec<(String, Snapshots)>,
    paste: Paste,
    has_text: bool,
    /// Reports that were made before.
    stored: Vec<Report>,
    /// Directories whose snapshots are read.
    directories: Vec<PathBuf>,
}

impl Inputs {
    pub fn add(&mut self, path: &Path) -> Result<()> {
        let directory = path.parent().map(|parent| Path::new(".").join(parent));
        let rendered = path.ends_with(report_directory::TEXT) || path.ends_with(report_directory::HTML);
        match directory.filter(|directory| rendered && directory.join(report_directory::YAML).exists()) {
            Some(directory) => return self.add_directory(&directory),
            None if path.is_dir() => return self.add_directory(path),
            None => {}
        }
        let mut file: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        file.by_ref().take(store::MAGIC.len() as u64).read_to_end(&mut bytes)?;
        if bytes == store::MAGIC {
            // A large job has more snapshot files than a process may hold open.
            let snapshots: Snapshots = if path != "-" && path.is_file() {
                Box::new(std::iter::once(path.to_owned()).flat_map(report_directory::read))
            } else {
                Box::new(store::decode(io::Cursor::new(bytes).chain(file))?)
            };
            self.snapshots.push((name(path), snapshots));
            return Ok(());
        }
        if let Some((_, unpacker)) = PACKED.iter().find(|(start, _)| bytes == *start) {
            bail!("it is compressed, and only gzip is read directly: unpack it with {unpacker}");
        }
        if bytes.starts_with(GZIP) {
            file = Box::new(flate2::read::MultiGzDecoder::new(io::Cursor::new(std::mem::take(&mut bytes)).chain(file)));
        }
        file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than {} MiB", MAX_BYTES >> 20);
        let text = String::from_utf8_lossy(&bytes);
        match stored_report(text.trim_start_matches('\u{feff}'))? {
            Some(report) => self.stored.push(report),
            None => {
                self.paste.add(&name(path), &text);
                self.has_text = true;
            }
        }
        Ok(())
    }

    fn add_directory(&mut self, directory: &Path) -> Result<()> {
        let yaml = directory.join(report_directory::YAML);
        if directory.join(report_directory::PACK).exists() || !report_directory::Loose::list(directory)?.is_empty() {
            self.snapshots.push((name(directory), Box::new(report_directory::snapshots(directory)?)));
            self.directories.push(directory.into());
            return Ok(());
        }
        ensure!(
            yaml.exists(),
            "it holds no report and no snapshot: name a report's directory (an array's has one for each task), or the files to read"
        );
        self.add(&yaml)
    }

    pub fn report(mut self, frames: Option<&Path>) -> Result<Report> {
        if let Some(stored) = self.stored.pop() {
            let alone = self.stored.is_empty() && self.snapshots.is_empty() && !self.has_text;
            ensure!(alone, "a finished report cannot be merged with other input: name its directory instead");
            return Ok(stored);
        }
        let mut knowledge = Knowledge::for_site().unwrap_or_else(|error| {
            eprintln!("whyhung: ignoring {}", text::plain(&error.to_string()));
            Knowledge::builtin()
        });
        if let Some(frames) = frames {
            knowledge = knowledge.with_file(frames)?;
        }
        let pasted = self.paste.finish()?;
        let mut gaps = Vec::new();
        let named = self
            .snapshots
            .into_iter()
            .flat_map(|(name, snapshots)| snapshots.map(move |read| read.map_err(|error| (name.clone(), error))));
        let readable = named.filter_map(|read| {
            let gap = |(name, error): (String, store::Error)| Gap {
                what: format!("a snapshot in {name}"),
                why: error.to_string(),
                count: 1,
                ..Gap::default()
            };
            read.map_err(|error| gaps.push(gap(error))).ok()
        });
        let mut report = Report::build(readable.chain(pasted), &knowledge);
        let earlier = self
            .directories
            .first()
            .filter(|_| self.directories.len() == 1)
            .and_then(|dir| report_directory::stored_report(dir));
        match (earlier, gaps.first()) {
            (Some(earlier), _) if report.nodes.is_empty() => report = earlier,
            (None, Some(gap)) if report.nodes.is_empty() => bail!("cannot read {}: {}", gap.what, gap.why),
            // What was decided and done at the time stands, unless the verdict has changed.
            (Some(earlier), _) if earlier.verdict.class == report.verdict.class => {
                (report.requeue, report.output_tail) = (earlier.requeue, earlier.output_tail);
            }
            (Some(earlier), _) => {
                (report.requeue.action, report.output_tail) = (earlier.requeue.action, earlier.output_tail)
            }
            (None, _) => {}
        }
        report.gaps.extend(gaps);
        Ok(report)
    }
}

/// The report that `text` is, in YAML or JSON. Nothing if it is some other text.
fn stored_report(text: &str) -> Result<Option<Report>> {
    #[derive(serde::Deserialize)]
    struct Version {
        format: u32,
    }
    let is_json = text.trim_start().starts_with('{') && text.contains("\"verdict\"");
    let is_yaml = ["format:", "verdict:"].iter().all(|key| text.lines().any(|line| line.starts_with(key)));
    let read = match (is_json, is_yaml) {
        (true, _) => serde_json::from_str::<Report>(text).map_err(anyhow::Error::from),
        (_, true) => {
            whyhung_yaml::check(text)?;
            serde_yaml::from_str(text).map_err(anyhow::Error::from)
        }
        _ => return Ok(None),
    };
    let version = || {
        let version: Version =
            if is_json { serde_json::from_str(text).ok()? } else { serde_yaml::from_str(text).ok()? };
        Some(version.format)
    };
    if let Some(format) = read.as_ref().map_or_else(|_| version(), |report| Some(report.format)) {
        ensure!(
            format <= REPORT_FORMAT,
            "the report has format {format}, and this whyhung reads up to format {REPORT_FORMAT}: use a newer whyhung"
        );
    }
    read.context("it is not a whole report").map(Some)
}

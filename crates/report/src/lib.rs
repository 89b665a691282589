//! Presents a diagnosis as text, YAML, JSON and HTML.

mod yaml;

pub use whyhung_diagnose::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    Yaml,
    Html,
}

/// `all` makes the text list every stack in full. The other formats always do.
pub fn render(report: &Report, format: Format, _all: bool) -> String {
    match format {
        Format::Json => serde_json::to_string_pretty(report).expect("a report is plain data") + "\n",
        _ => yaml::render(report),
    }
}

//! Presents a diagnosis as text, YAML, JSON and HTML.

mod html;
mod overview;
mod text;
mod tree;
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
pub fn render(report: &Report, format: Format, all: bool) -> String {
    match format {
        Format::Text => text::render(report, all),
        Format::Json => serde_json::to_string_pretty(report).expect("a report is plain data") + "\n",
        Format::Yaml => yaml::render(report),
        Format::Html => html::render(report),
    }
}

/// The JSON Schema of a report.
pub fn schema() -> String {
    let generator = schemars::generate::SchemaSettings::draft2020_12().for_serialize().into_generator();
    serde_json::to_string_pretty(&generator.into_root_schema_for::<Report>()).expect("a schema is plain data") + "\n"
}

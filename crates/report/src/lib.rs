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

#[cfg(test)]
mod tests {
    #[test]
    fn the_published_schema_is_current() {
        let generator = schemars::generate::SchemaSettings::draft2020_12().for_serialize().into_generator();
        let schema = serde_json::to_string_pretty(&generator.into_root_schema_for::<super::Report>()).unwrap() + "\n";
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/report.schema.json");
        if std::env::var_os("UPDATE_SCHEMA").is_some() {
            std::fs::write(path, &schema).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == schema, "run this test with UPDATE_SCHEMA=1");
    }
}

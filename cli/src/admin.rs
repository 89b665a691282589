//! What the administrators' commands share: their two formats, and tables.

use serde::Serialize;
use whyhung_snapshot::text::plain;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

impl Format {
    pub fn print<T: Serialize>(self, value: &T, as_text: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        crate::print(&match self {
            Self::Text => as_text(value),
            Self::Json => serde_json::to_string_pretty(value)? + "\n",
        })
    }
}

pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows = rows.into_iter().map(|row| row.map(|cell| plain(&cell).into_owned()));
    let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ", width = width.min(200))).collect();
        cells.trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// Names come from the local files or a directory service, so each is looked up once.
#[derive(Default)]
pub struct UserNames(std::collections::HashMap<u32, String>);

impl UserNames {
    pub fn of(&mut self, uid: u32) -> String {
        let look_up =
            || nix::unistd::User::from_uid(uid.into()).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name);
        self.0.entry(uid).or_insert_with(look_up).clone()
    }
}

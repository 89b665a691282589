//! The literal values in a ClassAd file, and strings on their way into an ad.

use std::fs;
use std::time::Duration;
use whyhung_snapshot::text::plain;

/// A Chirp request may have 1,024 bytes in all, and a delayed attribute 993.
const LONGEST_STRING: usize = 900;

/// One `Name = expression` a line, as the starter writes it.
#[derive(Debug, Default)]
pub struct Ad(String);

impl Ad {
    /// The file that the environment variable names.
    pub fn named_by(variable: &str) -> Option<Self> {
        Some(Self(String::from_utf8_lossy(&fs::read(std::env::var_os(variable)?).ok()?).into_owned()))
    }

    pub fn expression(&self, name: &str) -> Option<&str> {
        let value = self.0.lines().find_map(|line| {
            let (start, rest) = line.split_at_checked(name.len())?;
            rest.strip_prefix(" = ").filter(|_| start.eq_ignore_ascii_case(name))
        });
        value.filter(|value| *value != "undefined")
    }

    /// In these files a backslash escapes only a quote.
    pub fn text(&self, name: &str) -> Option<String> {
        let inside = self.expression(name)?.strip_prefix('"')?.strip_suffix('"')?;
        Some(inside.replace("\\\"", "\"")).filter(|text| !text.is_empty())
    }

    /// A whole number, or a product of them such as `10 * 60`.
    pub fn number(&self, name: &str) -> Option<u64> {
        let mut factors = self.expression(name)?.trim_matches(['(', ')']).split('*');
        factors.try_fold(1u64, |product, factor| product.checked_mul(factor.trim().parse().ok()?))
    }

    pub fn seconds(&self, name: &str) -> Option<Duration> {
        self.number(name).map(Duration::from_secs)
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.expression(name)?.parse().ok()
    }
}

/// `text` as a ClassAd string, cut to what Chirp carries.
pub fn string(text: &str) -> String {
    let (mut literal, mut sent) = (String::from('"'), 0);
    // HTCondor would expand `$$(...)` at the next match, and hold the job if it could not.
    for c in plain(text).replace("$$(", "$$ (").chars() {
        sent += c.len_utf8() + if matches!(c, '\\' | '"' | ' ') { 3 } else { 0 };
        if sent > LONGEST_STRING {
            literal += "...";
            break;
        }
        literal.extend(matches!(c, '\\' | '"').then_some('\\').into_iter().chain([c]));
    }
    // The queue's own syntax would take a last backslash and the closing quote for an escaped quote.
    let end = if literal.ends_with('\\') { " \"" } else { "\"" };
    literal + end
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_literals_have_a_value() {
        let ad =
            Ad("ProcIdle = 1\nprocid = 7\nVacate = 10 * 60\nRetire = ifThenElse(A,7,0)\nCmd = \"a\\\"b\\c\"\n".into());
        assert_eq!(["ProcId", "Vacate", "Retire", "Cmd"].map(|name| ad.number(name)), [Some(7), Some(600), None, None]);
        assert_eq!((ad.text("Cmd").as_deref(), ad.text("ProcId")), (Some("a\"b\\c"), None));
    }

    #[test]
    fn a_string_cannot_end_early_or_outgrow_a_request() {
        assert_eq!(string("a\" || \"b\n$$(c)\\"), r#""a\" || \"b\\n$$ (c)\\ ""#);
        for filler in ["\\", "\"", " ", "é", "x"] {
            assert!(crate::chirp::word(&string(&filler.repeat(5000))).len() < 950, "{filler}");
        }
    }
}

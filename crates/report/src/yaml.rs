//! YAML in which every string is quoted. Left bare, `no`, `1:30:00` and `1234_5` are a boolean and numbers to the
//! many readers of YAML 1.1.

use serde_yaml::Value;
use std::fmt::Write;
use whyhung_diagnose::Report;
use whyhung_snapshot::text::acts;

pub fn render(report: &Report) -> String {
    let mut out = String::new();
    block(&serde_yaml::to_value(report).expect("a report is plain data"), 0, &mut out);
    out
}

/// Writes `value` and a line break. The cursor is at column `indent` already.
fn block(value: &Value, indent: usize, out: &mut String) {
    let pad = |index: usize, out: &mut String| out.extend(std::iter::repeat_n(' ', if index > 0 { indent } else { 0 }));
    match value {
        Value::Mapping(entries) if !is_one_line(value) => {
            for (index, (key, value)) in entries.iter().enumerate() {
                pad(index, out);
                write_key(key, out);
                if is_one_line(value) {
                    out.push(' ');
                } else {
                    let _ = write!(out, "\n{:1$}", "", indent + 2);
                }
                block(value, indent + 2, out);
            }
        }
        Value::Sequence(items) if !is_one_line(value) => {
            for (index, item) in items.iter().enumerate() {
                pad(index, out);
                out.push_str("- ");
                block(item, indent + 2, out);
            }
        }
        _ => {
            flow(value, out);
            out.push('\n');
        }
    }
}

fn is_one_line(value: &Value) -> bool {
    match value {
        Value::Mapping(entries) => entries.is_empty() || entries.contains_key("function"),
        Value::Sequence(items) => items.iter().all(Value::is_number),
        _ => true,
    }
}

fn flow(value: &Value, out: &mut String) {
    let separator = |index: usize| if index > 0 { ", " } else { "" };
    match value {
        Value::Null => out.push_str("null"),
        Value::Bool(truth) => out.push_str(&truth.to_string()),
        Value::Number(number) => out.push_str(&number.to_string()),
        Value::String(text) => quote(text, out),
        Value::Tagged(tagged) => flow(&tagged.value, out),
        Value::Sequence(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                out.push_str(separator(index));
                flow(item, out);
            }
            out.push(']');
        }
        Value::Mapping(entries) => {
            out.push('{');
            for (index, (key, value)) in entries.iter().enumerate() {
                out.push_str(separator(index));
                write_key(key, out);
                out.push(' ');
                flow(value, out);
            }
            out.push('}');
        }
    }
}

fn write_key(key: &Value, out: &mut String) {
    let is_word = |key: &str| key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    let is_keyword =
        |key: &str| matches!(key, "" | "y" | "n" | "yes" | "no" | "on" | "off" | "true" | "false" | "null");
    match key.as_str() {
        Some(key) if is_word(key) && !is_keyword(key) => out.push_str(key),
        _ => flow(key, out),
    }
    out.push(':');
}

fn quote(text: &str, out: &mut String) {
    out.push('"');
    for c in text.chars() {
        if matches!(c, '"' | '\\') {
            out.extend(['\\', c]);
        } else if acts(c) || matches!(c, '\u{feff}' | '\u{fffe}' | '\u{ffff}') {
            let _ = write!(out, "\\u{:04x}", u32::from(c));
        } else {
            out.push(c);
        }
    }
    out.push('"');
}

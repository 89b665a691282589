//! What a release has stored opens whole in every later one. The files in `tests/stored/` are never regenerated.

use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use whyhung_snapshot::store;
use whyhung_tests::{checkout, output_of, scratch, whyhung};

fn stored(name: &str) -> PathBuf {
    checkout().join("tests/stored/format-1").join(name)
}

/// Each is named after its verdict.
fn reports() -> Vec<PathBuf> {
    fs::read_dir(stored("reports")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn explain(path: &Path) -> Value {
    serde_json::from_str(&output_of(whyhung().args(["explain", "--format", "json"]).arg(path))).unwrap()
}

/// A later release may add fields, and may not lose or change one.
#[track_caller]
fn assert_contains(now: &Value, then: &Value, place: &str) {
    match then {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, then)| assert_contains(&now[key], then, &format!("{place}.{key}")))
        }
        Value::Array(items) => {
            assert_eq!(now.as_array().map(Vec::len), Some(items.len()), "{place}");
            items.iter().enumerate().for_each(|(index, then)| assert_contains(&now[index], then, place));
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

#[test]
fn snapshots_keep_every_field_and_their_verdict() {
    assert!(reports().len() >= 5);
    for dir in reports() {
        let pack = dir.join("snapshots.json.zst");
        let lines = output_of(Command::new("zstd").arg("-dc").arg(&pack));
        let snapshots: Vec<_> = store::decode(fs::File::open(&pack).unwrap()).unwrap().map(Result::unwrap).collect();
        assert_eq!(snapshots.len(), lines.lines().count());
        for (now, then) in snapshots.iter().zip(lines.lines()) {
            let [now, then] =
                [&serde_json::to_string(now).unwrap(), then].map(|json| serde_json::from_str::<Value>(json).unwrap());
            assert_contains(&now, &then["snapshot"], &dir.display().to_string());
        }
        assert_eq!(explain(&dir)["verdict"]["class"], dir.file_name().unwrap().to_str().unwrap());
    }
}

#[test]
fn reports_keep_every_field() {
    for report in reports().iter().map(|dir| dir.join("report.yaml")) {
        let then = serde_yaml::from_str(&fs::read_to_string(&report).unwrap()).unwrap();
        assert_contains(&explain(&report), &then, &report.display().to_string());
    }
}

#[test]
fn a_spool_is_listed_and_explained() {
    let listing: Value =
        serde_json::from_str(&output_of(whyhung().args(["list", "--format", "json"]).arg(stored("spools")))).unwrap();
    assert_eq!(listing["by_mount"][0]["name"], "/mnt/scratch");
    for row in listing["reports"].as_array().unwrap() {
        let job = row["job"].as_str().unwrap();
        let text = output_of(whyhung().args(["explain", "--job", job, "--spool"]).arg(stored("spools")));
        assert!(text.contains(row["class"].as_str().unwrap()), "{text}");
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let dir = scratch();
    let (snapshot, report) = (dir.path().join("new.json"), dir.path().join("report.yaml"));
    fs::write(&snapshot, "{\"format\":2,\"snapshot\":{\"node\":[]}}\n").unwrap();
    output_of(Command::new("zstd").arg(&snapshot));
    fs::write(
        &report,
        fs::read_to_string(reports()[0].join("report.yaml")).unwrap().replace("format: 1\n", "format: 2\n"),
    )
    .unwrap();
    for path in [dir.path().join("new.json.zst"), report] {
        let output = whyhung().arg("explain").arg(&path).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && message.contains("format 2") && message.contains("newer"),
            "{path:?}: {message}"
        );
    }
}

//! The report's four forms, in the readers that users have.

use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use whyhung_tests::verdicts::Answer;
use whyhung_tests::{checkout, output_of, scratch, whyhung};

const HOSTILE: &str = "</script><img src=x onerror=\"document.title='run'\">\u{1b}[2J\u{202e}\n\u{85}";

/// A stored report of `nodes` nodes with four ranks each, in which rank 1 is the suspect.
fn stored(directory: &Path, nodes: u32, change: impl FnOnce(&mut Value)) -> PathBuf {
    let stack = |call: &str, site: &str| {
        format!(
            "#0  0x01 in opal_progress ()\n#1  0x02 in {call} ()\n#2  0x03 in {site} () at a.c:4\n#3  0x04 in main () at a.c:9\n"
        )
    };
    let paste = directory.join("paste");
    fs::write(&paste, format!("Rank 0\n{}Rank 1\n{}", stack("PMPI_Allreduce", "residual"), stack("PMPI_Recv", "halo")))
        .unwrap();
    let mut report = Answer::of(&[paste]).json;
    let node = |n: u32| json!({"name": format!("n{n}"), "ranks": format!("{}-{}", 4 * n, 4 * n + 3), "peak_bytes": 3 << 20, "limit_bytes": 4 << 20});
    report["nodes"] = (0..nodes).map(node).collect();
    change(&mut report);
    fs::write(directory.join("report.json"), report.to_string()).unwrap();
    directory.join("report.json")
}

fn rendered(report: &Path, format: &str) -> String {
    output_of(whyhung().args(["explain", "--format", format]).arg(report))
}

fn with_hostile_names(report: &mut Value) {
    for pointer in [
        "/job/name",
        "/job/id",
        "/verdict/summary",
        "/groups/0/frames/2/function",
        "/groups/0/frames/2/file",
        "/nodes/0/name",
    ] {
        *report.pointer_mut(pointer).unwrap() = HOSTILE.into();
    }
    (report["pasted"], report["output_tail"]) = (false.into(), json!([HOSTILE]));
}

/// What `expression` comes to in Chromium, once the report's page has loaded.
fn in_browser(report: &Path, expression: &str) -> Value {
    let page = report.with_extension("html");
    let probe = format!(
        "<script>const all = (s) => [...document.querySelectorAll(s)], shown = (s) => all(s).filter((e) => e.checkVisibility()).map((e) => e.textContent),
         type = (text) => {{ all('#search')[0].value = text; all('#search')[0].dispatchEvent(new Event('input')); }};
         onload = () => {{ document.body.textContent = '@@' + encodeURIComponent(JSON.stringify({expression})) + '@@'; }};</script>"
    );
    fs::write(&page, rendered(report, "html") + &probe).unwrap();
    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]);
    let dom =
        output_of(chromium.arg(format!("--user-data-dir={}", report.with_extension("profile").display())).arg(&page));
    let mut parts = dom.split("@@").nth(1).unwrap().split('%');
    let mut bytes = parts.next().unwrap().as_bytes().to_vec();
    parts.for_each(|part| {
        bytes.extend([u8::from_str_radix(&part[..2], 16).unwrap()].iter().chain(&part.as_bytes()[2..]))
    });
    serde_json::from_slice(&bytes).unwrap()
}

#[test]
fn the_page_folds_searches_and_marks_the_suspect() {
    let directory = scratch();
    let steps = "[shown('.frame b'), shown('.node u.suspect'), all('meter').map((m) => m.value), performance.getEntriesByType('resource').length,
        (type('HALO'), shown('.frame b')), (type('opal'), shown('.found b')), (type(''), all('#collapse')[0].click(), shown('.frame b'))]";
    let expected = json!([
        ["main", "halo", "MPI_Recv", "residual", "MPI_Allreduce"],
        ["1"],
        [75, 75],
        0,
        ["main", "halo", "MPI_Recv"],
        ["opal_progress", "opal_progress"],
        ["main"],
    ]);
    assert_eq!(in_browser(&stored(directory.path(), 2, |_| {}), steps), expected);
}

#[test]
fn a_page_of_8192_nodes_opens_and_its_text_stays_short() {
    let directory = scratch();
    let report = stored(directory.path(), 8192, |report| {
        report["groups"][1]["ranks"] =
            (0..32768).step_by(2).map(|rank| rank.to_string()).collect::<Vec<_>>().join(",").into();
    });
    assert_eq!(
        in_browser(&report, "[all('.dense u').length, all('.dense u.suspect').map((u) => u.title)]"),
        json!([8192, ["n0: ranks 0-3"]])
    );
    assert!(rendered(&report, "text").len() < 2000);
}

#[test]
fn names_from_the_job_stay_text() {
    let directory = scratch();
    let report = stored(directory.path(), 2, with_hostile_names);
    let seen = in_browser(
        &report,
        "[all('img').length, document.title == 'run', all('.summary')[0].textContent.includes('script><img')]",
    );
    assert_eq!(seen, json!([0, false, true]));
    for format in ["text", "yaml", "html"] {
        assert!(!rendered(&report, format).contains(['\u{1b}', '\u{202e}', '\u{85}']), "{format}");
    }
}

#[test]
fn pyyaml_reads_what_the_json_says_and_both_fit_the_published_schema() {
    let directory = scratch();
    let report = stored(directory.path(), 2, |report| {
        with_hostile_names(report);
        report["missing_nodes"] =
            json!(["no", "1234_5", "1:30:00", "0755", "null", "", "2026-01-02", "1e3", "- a: b #c", "😀"]);
        report["memory"]["breakdown"] = json!({"on": 1, "anon": 2});
    });
    let yaml = directory.path().join("report.yaml");
    fs::write(&yaml, rendered(&report, "yaml")).unwrap();
    let script = "import json, sys, jsonschema, yaml
report = yaml.safe_load(open(sys.argv[1], encoding='utf-8'))
jsonschema.validate(report, json.load(open(sys.argv[2])))
print(json.dumps(report))";
    let read = output_of(
        Command::new("/usr/bin/python3")
            .args(["-c", script])
            .arg(&yaml)
            .arg(checkout().join("docs/report.schema.json")),
    );
    assert_eq!(serde_json::from_str::<Value>(&read).unwrap(), Answer::of(&[report]).json);
}

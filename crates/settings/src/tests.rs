use super::*;

const SAMPLE: &str = "# site\npartitions: [debug, gpu]\nmax_hold: 1500ms\nstall_after: 2h\nrequeue:\n  mode: auto\n";

#[test]
fn a_file_sets_its_keys_and_leaves_the_rest() {
    let settings = Settings::parse(SAMPLE).unwrap();
    assert!(settings.partitions.include("gpu") && !settings.partitions.include("batch"));
    assert_eq!(settings.max_hold, Duration::from_millis(1500));
    assert_eq!(settings.stall(None), Some(Stall { after: Duration::from_secs(7200), end: false }));
    assert_eq!((settings.requeue.mode, settings.requeue.max_attempts), (RequeueMode::Auto, 2));
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    for clean in [SAMPLE, "enabled: false\n", "---\ntrigger: timer\n"] {
        let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        assert_eq!(Settings::parse(&saved).unwrap(), Settings::parse(clean).unwrap());
    }
}

#[test]
fn no_file_and_no_keys_are_the_defaults() {
    assert_eq!(Settings::read(Path::new("/nonexistent/config.yaml")).unwrap(), Settings::default());
    for text in ["", "# nothing yet\n", "---\n", "requeue:\n  # mode: auto\n"] {
        assert_eq!(Settings::parse(text).unwrap(), Settings::default());
    }
}

#[test]
fn an_error_names_the_line_and_what_is_accepted() {
    for (text, line, accepted) in [
        ("max_hld: 2s\n", 1, "`max_hold`"),
        ("enabled: true\nmax_hold: 2\n", 2, "from 100ms to 8s"),
        ("\n\ntrigger: signal\n", 3, "`gate` or `timer`"),
        ("enabled: maybe\n", 1, "a boolean"),
        ("tick: 1m\npartitions: debug\n", 2, "[debug, gpu]"),
        ("requeue:\n  max_attempts: 1\n  mode: always\n", 3, "`opt-in`"),
        ("requeue:\n  classes:\n    - fuse-hang\n    - hang\n", 4, "`mpi-stall`"),
        ("spool:\n  max_size: 12\n", 2, "500M"),
        ("spool:\n  max_age: 30\n", 2, "30d for 30 days"),
        ("spool:\n  max_age: '30'\n", 2, "30d for 30 days"),
        (&format!("tick: 1m\npartitions: {}", "[".repeat(60_000)), 2, "32 levels"),
        ("tick: 1m\nstall_after: never\n", 2, "`off`"),
    ] {
        let message = Settings::parse(text).unwrap_err();
        assert!(message.contains(&format!("line {line}")) && message.contains(accepted), "{text:?}: {message}");
    }
}

#[test]
fn a_job_can_ask_for_early_detection() {
    assert_eq!("10m,end".parse(), Ok(Stall { after: Duration::from_secs(600), end: true }));
    assert!("10m,kill".parse::<Stall>().unwrap_err().contains("`end`"));
}

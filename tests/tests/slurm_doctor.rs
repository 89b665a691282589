//! `whyhung doctor` on clusters that are set up well and badly.

use serde_json::Value;
use std::fs;
use whyhung_tests::slurm::{Cluster, Setup};
use whyhung_tests::{needs_root, prefix};

/// Each problem's name, and its detail and fix.
fn problems(cluster: &Cluster) -> Vec<(String, String)> {
    let output = cluster.command(&["lab-node", "node1"], "whyhung doctor --format json").output().unwrap();
    let checks: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    let problems = checks.iter().filter(|check| check["status"] == "problem");
    let problems: Vec<_> = problems
        .map(|check| (check["name"].as_str().unwrap().into(), format!("{} {}", check["detail"], check["fix"])))
        .collect();
    assert_eq!(output.status.success(), problems.is_empty());
    problems
}

#[track_caller]
fn assert_problems(cluster: &Cluster, expected: &[(&str, &str)]) {
    let found = problems(cluster);
    let matches =
        found.iter().zip(expected).all(|((name, text), (wanted, part))| name == wanted && text.contains(part));
    assert!(matches && found.len() == expected.len(), "{found:#?}");
}

#[test]
fn each_problem_comes_with_its_fix() {
    needs_root!();
    let cluster = Cluster::start(&Setup { nodes: Some(1), ..Setup::default() });
    assert_problems(&cluster, &[]);
    let (etc, plugin) = (cluster.lab_dir().join("etc"), prefix().join("lib/whyhung/spank_whyhung.so"));
    let good = format!("optional {}", plugin.display());

    for (line, part) in [
        (format!("# {good}"), good.as_str()),
        (good.replace("optional", "required"), &good),
        ("optional /gone/spank_whyhung.so".into(), "does not load"),
    ] {
        fs::write(etc.join("plugstack.conf"), line + "\n").unwrap();
        assert_problems(&cluster, &[("plugin", part)]);
    }
    fs::write(etc.join("plugstack.conf"), format!("include {}/*.plug\n", etc.display())).unwrap();
    fs::write(etc.join("whyhung.plug"), good + "\n").unwrap();
    assert_problems(&cluster, &[]);

    cluster.set("max_hold: 7s");
    cluster.on_node("node1", "install -d -m 777 /var/spool/whyhung");
    assert_problems(&cluster, &[("spool", "install -d -o root"), ("max_hold", "max_hold: 2000ms")]);
    cluster.set("\n\ntrigger: now");
    cluster.on_node("node1", "chmod 700 /var/spool/whyhung");
    assert_problems(&cluster, &[("settings", "line 3")]);
}

#[test]
fn a_site_with_its_own_programs_is_told_how_to_run_both() {
    needs_root!();
    let conf = "Prolog=@LAB@/etc/prolog.d/*\nEpilog=@LAB@/etc/epilog\nProctrackType=proctrack/pgid\nPrologFlags=Alloc";
    let cluster = Cluster::start(&Setup { nodes: Some(1), conf, ..Setup::default() });
    cluster.as_root("cd $LAB_DIR/etc; mkdir prolog.d; echo '#!/bin/sh' >epilog; chmod +x epilog");
    assert_problems(&cluster, &[("Prolog", "ln -s"), ("Epilog", "whyhung-epilog || true"), ("gate", "trigger: timer")]);

    cluster.as_root(&format!(
        "cd $LAB_DIR/etc; ln -s {0}/sbin/whyhung-prolog prolog.d/; echo '{0}/sbin/whyhung-epilog || true' >>epilog",
        prefix().display()
    ));
    cluster.set("trigger: timer");
    assert_problems(&cluster, &[]);
}

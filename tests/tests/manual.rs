//! The manual's commands run, and its links lead somewhere.

use std::fs;
use std::path::PathBuf;
use whyhung_tests::slurm::{Cluster, Setup, program};
use whyhung_tests::{checkout, needs_root, wait_until};

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(checkout().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages =
        docs.chain([checkout().join("README.md")]).filter(|path| path.extension().is_some_and(|kind| kind == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// The contents of the page's fenced blocks of one language.
fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// Those that build, install or need HTCondor have tests of their own.
fn commands(page: &str) -> impl Iterator<Item = &str> {
    let typed = blocks(page, "console")
        .flat_map(str::lines)
        .filter_map(|line| line.strip_prefix("$ ").or(line.strip_prefix("# ")));
    let indented = page.lines().filter_map(|line| line.strip_prefix("    "));
    let lines = blocks(page, "sh").flat_map(str::lines).chain(typed).chain(indented);
    lines.filter(|line| ["whyhung ", "sbatch ", "sinfo ", "zstd "].iter().any(|program| line.starts_with(program)))
}

#[test]
fn every_command_runs_on_a_cluster() {
    needs_root!();
    let cluster = Cluster::start(&Setup { conf: "FirstJobId=4711", ..Setup::default() });
    let abba = program("abba");
    cluster.run_until_ready("-w node1", &format!("srun {abba}; {abba}"));
    cluster.as_user("scancel 4711.0");
    cluster.await_ready("4711", 2);
    cluster.await_syslog(&["event=report"]);
    let rules = fs::read_to_string(checkout().join("docs/rules.md")).unwrap();
    fs::write(cluster.home().join("frames.yaml"), blocks(&rules, "yaml").next().unwrap()).unwrap();
    let on_node = |script: &str| cluster.on_node("node1", &format!("cd $LAB_DIR/home\n{script}"));
    on_node("printf '#!/bin/sh\\n' | tee job.sh >solver; chmod +x solver; cp -r ../var gathered");
    wait_until("a process with the manual's id", 30, || {
        on_node(&format!(
            "[ -e /proc/4711 ] || {{ echo 4710 >/proc/sys/kernel/ns_last_pid; {abba} &>/dev/null & }}; cat /proc/4711/comm; true"
        )) == "abba\n"
    });
    on_node("gdb -batch -p 4711 -ex 'thread apply all bt' | tee rank0.txt >rank1.txt");

    let pages = pages();
    let all: Vec<_> = pages.iter().flat_map(|(_, page)| commands(page)).collect();
    assert!(all.len() >= 15, "{all:#?}");
    for command in all {
        on_node(command);
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| -> String {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
    };
    for (path, page) in pages() {
        for link in
            page.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|link| !link.starts_with("http"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(target.exists(), "{}: {link}", path.display());
            let has_heading = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(heading.is_empty() || has_heading(), "{}: {link}", path.display());
        }
    }
}

use super::*;
use whyhung_diagnose::{Class, Progress, Verdict};
use whyhung_settings::Stall;

const ASKED: Attempt<'_> = Attempt { restarts: 0, asked: true, previous_signature: None };

fn report(class: Class, fault: Fault) -> Report {
    let (nodes, signature) = (vec!["n1".into()], "here".into());
    let verdict = Verdict { class, fault, confidence: Confidence::High, nodes, signature, ..Verdict::default() };
    let requeue = Requeue { recommended: fault != Fault::Job, reason: "by the diagnosis".into(), action: None };
    Report { verdict, requeue, ..Report::default() }
}

fn listing(class: Class) -> RequeueSettings {
    RequeueSettings { classes: Some(vec![class]), ..RequeueSettings::default() }
}

#[test]
fn a_node_fault_avoids_the_node_and_a_filesystem_fault_backs_off() {
    let plan = |report, attempt| decide(&report, &RequeueSettings::default(), attempt).plan.unwrap();
    assert_eq!(plan(report(Class::MmapLock, Fault::Node), ASKED), Plan { avoid_nodes: vec!["n1".into()], delay: None });
    let second = Attempt { restarts: 1, ..ASKED };
    let plans: Vec<_> = (0..20).map(|_| plan(report(Class::FuseHang, Fault::Filesystem), second)).collect();
    assert!(
        plans.iter().all(|plan| plan.avoid_nodes.is_empty() && (600..1200).contains(&plan.delay.unwrap().as_secs()))
    );
    assert!(plans.iter().any(|plan| plan.delay != plans[0].delay));
}

#[test]
fn the_mode_says_who_is_requeued_and_leaves_the_advice_alone() {
    use RequeueMode::*;
    for (mode, asked, done) in [(Advise, true, false), (OptIn, false, false), (OptIn, true, true), (Auto, false, true)]
    {
        let settings = RequeueSettings { mode, ..RequeueSettings::default() };
        let decision = decide(&report(Class::MmapLock, Fault::Node), &settings, Attempt { asked, ..ASKED });
        assert_eq!((decision.requeue.recommended, decision.plan.is_some()), (true, done), "{mode:?} {asked}");
    }
}

#[test]
fn the_same_hang_or_too_many_runs_end_it() {
    for (attempt, reason) in [
        (Attempt { restarts: 1, previous_signature: Some("here"), ..ASKED }, "same place"),
        (Attempt { restarts: 2, previous_signature: Some("there"), ..ASKED }, "2 reruns"),
    ] {
        let decision = decide(&report(Class::MmapLock, Fault::Node), &RequeueSettings::default(), attempt);
        assert!(decision.plan.is_none() && decision.requeue.reason.contains(reason), "{decision:?}");
    }
}

#[test]
fn a_sites_list_replaces_the_classes_but_not_the_need_for_evidence() {
    let (deadlock, settings) = (report(Class::MutexDeadlock, Fault::Job), listing(Class::MutexDeadlock));
    let qualifies = |report: &Report, settings: &RequeueSettings| decide(report, settings, ASKED).plan.is_some();
    assert!(!qualifies(&deadlock, &RequeueSettings::default()));
    assert!(qualifies(&deadlock, &settings));
    assert!(!qualifies(&report(Class::MmapLock, Fault::Node), &settings));
    assert!(!qualifies(&Report { missing_nodes: vec!["n2".into()], ..deadlock.clone() }, &settings));
    let verdict = Verdict { confidence: Confidence::Low, ..deadlock.verdict.clone() };
    assert!(!qualifies(&Report { verdict, ..deadlock }, &settings));
}

#[test]
fn a_job_of_which_a_part_works_is_not_rerun_whatever_the_site_lists() {
    let progress = Progress { state: Motion::Moving, ..Progress::default() };
    let working = Report { progress, ..report(Class::MutexDeadlock, Fault::Job) };
    assert_eq!(decide(&working, &listing(Class::MutexDeadlock), ASKED).requeue.reason, Requeue::STILL_WORKING);
}

#[test]
fn a_job_is_ended_only_when_its_standstill_is_final_and_has_lasted() {
    use stall::Finding::*;
    let judge = |still_s, is_final, end| {
        let progress = Progress { state: Motion::Still, still_s: Some(still_s), is_final };
        let deadlock = Report { progress, ..report(Class::MutexDeadlock, Fault::Job) };
        stall::judge(&deadlock, Stall { after: Duration::from_secs(600), end }, false)
    };
    assert_eq!(judge(600, true, true), End);
    assert_eq!([judge(600, true, false), judge(600, false, true), judge(65, true, true)], [Hung; 3]);
    assert_eq!(judge(599, true, true), Nothing);
}

//! Early detection: a closer look at a job that has written nothing for a while.

use crate::controller::JobState;
use crate::delivery::{Delivery, Role};
use crate::live::{self, Wish};
use crate::look::{Case, Manner};
use crate::{log_error, requeue, runtime};
use std::time::Duration;
use whyhung_deliver::report_directory;
use whyhung_report::{Class, Report};
use whyhung_requeue::stall::{Finding, judge};
use whyhung_settings::Stall;
use whyhung_snapshot::{Snapshot, Trigger};

const LIMIT: Duration = Duration::from_secs(60);

/// `suspected` says that the last look, a minute ago, found what seemed a hang. True asks for such a second look.
pub fn examine(case: &Case, stall: Stall, suspected: bool) -> bool {
    let outcome = try_examine(case, stall, suspected);
    outcome.inspect_err(|why| log_error(case.job.label(), "early detection failed", why)).unwrap_or(false)
}

fn try_examine(case: &Case, stall: Stall, suspected: bool) -> Result<bool, String> {
    let job = &case.job;
    let diagnose = |all: &[Snapshot]| -> Result<Report, String> {
        job.as_user(LIMIT, || Ok(report_directory::build(all.iter().cloned().map(Ok))))
    };
    let ask = || job.as_user(LIMIT, || job.controller.job(&job.whole_id().to_string()));

    let mut snapshots = vec![case.look(Manner::unhurried(Trigger::Stall), || ())];
    let mut report = diagnose(&snapshots)?;
    // Work or sleep on this node settles it, with no request to the controller and no step.
    if report.verdict.class.is_work() || report.verdict.class == Class::Sleeping {
        return Ok(false);
    }
    let components = ask()?;
    // From the node, a suspended job looks just like a hung one.
    if components.iter().any(JobState::is_paused) {
        return Ok(false);
    }
    let nodes: Vec<_> = components.iter().flat_map(|component| component.nodes.clone()).collect();
    if nodes.len() > 1 {
        let others = job.as_user(LIMIT, || {
            live::gather(&job.controller, &components, Wish { samples: 3, lines: true, stop: false })
        })?;
        let own = (snapshots[0].node.clone(), snapshots[0].job.id.clone());
        snapshots.extend(others.into_iter().filter(|other| (&other.node, &other.job.id) != (&own.0, &own.1)));
        snapshots[0].job.nodes = nodes.clone();
        report = diagnose(&snapshots)?;
    }

    let verdict = &report.verdict;
    let ends = match judge(&report, stall, suspected) {
        Finding::End => true,
        Finding::Hung => false,
        finding => return Ok(finding == Finding::LookAgain),
    };
    let repeats = case.runtime.read(runtime::STALLED).as_ref() == Some(&verdict.signature);
    if repeats && !ends {
        return Ok(false);
    }
    let _ = case.runtime.write(runtime::STALLED, &verdict.signature);

    let mut delivery = Delivery::begin(case, snapshots.swap_remove(0), case.runtime.busy());
    delivery.await_turn(Role::Lead);
    delivery.post_for_others(&snapshots);
    delivery.expect(Trigger::Stall, nodes.into_iter().collect(), true);
    if let Some(mut merged) = delivery.merge() {
        // Asked again, since a person may have cancelled or suspended the job meanwhile.
        let state = ends
            .then(ask)
            .and_then(Result::ok)
            .map(|mut states| states.swap_remove(0))
            .filter(|state| state.ending(job.restart).is_none() && !state.is_paused());
        let outcome = requeue::settle(case, &mut merged, state.as_ref());
        delivery.publish(merged, &outcome);
    }
    delivery.end();
    Ok(false)
}

//! Puts Python's frames in the place of the native frames that run them.

use whyhung_snapshot::Frame;

/// One native frame of this function runs one or more Python frames.
const INTERPRETER_LOOP: &str = "_PyEval_EvalFrameDefault";

/// Takes each site's frames and each run's, innermost first, and gives what stands for each site.
///
/// The two stacks are read a moment apart, and a walk may end early or find no names. Then the counts differ, and the
/// runs are matched from the end that is known to be right. Those left over stay together beside their neighbours.
pub fn interleave<'a>(sites: &[&'a [Frame]], complete: bool, runs: &'a [Vec<Frame>]) -> Vec<Vec<&'a Frame>> {
    let mut merged: Vec<Vec<&Frame>> = sites.iter().map(|frames| frames.iter().collect()).collect();
    let name = |site: usize| sites[site].last().and_then(|frame| frame.function.as_deref()).unwrap_or_default();
    let loops: Vec<usize> = (0..sites.len()).filter(|&site| name(site) == INTERPRETER_LOOP).collect();
    let (spare_loops, spare_runs) = (loops.len().saturating_sub(runs.len()), runs.len().saturating_sub(loops.len()));
    if loops.is_empty() && !runs.is_empty() {
        let in_python = (0..sites.len()).find(|&site| name(site).trim_start_matches('_').starts_with("Py"));
        let outer_end = merged.len().max(1) - 1;
        merged.resize(outer_end + 1, Vec::new());
        merged[in_python.unwrap_or(outer_end)].extend(runs.iter().flatten());
        return merged;
    }
    let loops = if complete { &loops[spare_loops..] } else { &loops[..loops.len() - spare_loops] };
    loops.iter().for_each(|&site| merged[site].clear());
    for (index, run) in runs.iter().enumerate() {
        let place = if complete { index.saturating_sub(spare_runs) } else { index.min(loops.len() - 1) };
        merged[loops[place]].extend(run);
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(native: &str, complete: bool, python: &str) -> String {
        let frame = |name: &str| Frame { function: Some(name.replace('*', INTERPRETER_LOOP)), ..Frame::default() };
        let native: Vec<_> = native.split_whitespace().map(frame).collect();
        let runs: Vec<Vec<_>> = python.split_whitespace().map(|run| run.split('+').map(frame).collect()).collect();
        let merged = interleave(&native.chunks(1).collect::<Vec<_>>(), complete, &runs);
        merged
            .concat()
            .iter()
            .filter_map(|frame| frame.function.clone())
            .collect::<Vec<_>>()
            .join(" ")
            .replace(INTERPRETER_LOOP, "*")
    }

    #[test]
    fn each_run_takes_the_place_of_its_loop() {
        assert_eq!(merged("read * call * main", true, "a+b c"), "read a b call c main");
        assert_eq!(merged("read * main", true, ""), "read * main");
    }

    #[test]
    fn no_python_frame_is_lost_when_the_counts_differ() {
        assert_eq!(merged("f * call * main", true, "a b c"), "f a b call c main");
        assert_eq!(merged("* call * main", true, "a"), "* call a main");
        assert_eq!(merged("f * call *", false, "a b c"), "f a call b c");
        assert_eq!(merged("f PyObject_Call main", true, "a b"), "f PyObject_Call a b main");
        assert_eq!(merged("", false, "a b"), "a b");
    }
}

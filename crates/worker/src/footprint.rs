//! The resident size of a supervisor that sleeps beside a job for days.

/// Unmaps the pages of code that starting up has touched. They stay in the page cache, and come back when used.
pub fn release_code() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    for line in maps.lines().filter(|line| line.contains(" /")) {
        let Some((start, end)) = line.split_once(" r-xp ").and_then(|(range, _)| range.split_once('-')) else {
            continue;
        };
        if let (Ok(start), Ok(end)) = (usize::from_str_radix(start, 16), usize::from_str_radix(end, 16)) {
            // SAFETY: code is never written, so these pages read the same when they are mapped again from their file.
            unsafe { libc::madvise(start as *mut libc::c_void, end - start, libc::MADV_DONTNEED) };
        }
    }
}

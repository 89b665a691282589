//! The resident size of a supervisor that sleeps beside a job for days.

/// Unmaps the pages of code and constants that starting up has touched. They stay in the page cache, and come back
/// when used.
pub fn release_code() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    for line in maps.lines().filter(|line| line.contains(" /")) {
        // A later read-only part of a file may hold relocated addresses.
        let unwritten = line.split_once(" r-xp ").or_else(|| line.split_once(" r--p 00000000 "));
        let Some((start, end)) = unwritten.and_then(|(range, _)| range.split_once('-')) else { continue };
        if let (Ok(start), Ok(end)) = (usize::from_str_radix(start, 16), usize::from_str_radix(end, 16)) {
            // SAFETY: these pages are never written, so they read the same when they are mapped again from their file.
            unsafe { libc::madvise(start as *mut libc::c_void, end - start, libc::MADV_DONTNEED) };
        }
    }
}

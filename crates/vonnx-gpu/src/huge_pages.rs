//! Huge pages for large outputs on the host.

const HUGE_PAGE: usize = 2 << 20;
/// From this size glibc maps each allocation anew, so its pages are all faulted in, and later freed, one by one.
const SMALLEST: usize = 32 << 20;

/// For memory that is about to be written whole, so that huge pages waste none. It is only a hint, and may be refused.
pub(crate) fn advise(memory: &mut [u8]) {
    if memory.len() >= SMALLEST {
        let start = memory.as_ptr().addr();
        let inner = &mut memory[start.next_multiple_of(HUGE_PAGE) - start..];
        // SAFETY: the range lies within a live borrow, and this advice changes none of its contents.
        unsafe { libc::madvise(inner.as_mut_ptr().cast(), inner.len() / HUGE_PAGE * HUGE_PAGE, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The advised range that holds `address`, as the kernel lists it.
    fn advised_around(address: usize) -> Option<std::ops::Range<usize>> {
        let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let hex = |text| usize::from_str_radix(text, 16).ok();
        let mut range = 0..0;
        for line in maps.lines() {
            let bounds = line.split(' ').next().and_then(|word| word.split_once('-'));
            range = bounds.and_then(|(start, end)| Some(hex(start)?..hex(end)?)).unwrap_or(range);
            if line.starts_with("VmFlags:") && line.contains(" hg") && range.contains(&address) {
                return Some(range);
            }
        }
        None
    }

    #[test]
    fn only_the_whole_pages_of_large_memory_are_advised() {
        let mut memory = vec![0; 2 * SMALLEST];
        let start = memory.as_ptr().addr() + 1;
        advise(&mut memory[1..SMALLEST]);
        assert_eq!(advised_around(start + SMALLEST / 2), None);
        advise(&mut memory[1..][..SMALLEST]);
        let inner = start.next_multiple_of(HUGE_PAGE)..(start + SMALLEST) / HUGE_PAGE * HUGE_PAGE;
        let has_huge_pages = std::path::Path::new("/sys/kernel/mm/transparent_hugepage/khugepaged").exists();
        assert_eq!(advised_around(start + SMALLEST / 2), has_huge_pages.then_some(inner));
    }
}

//! The binding to Linux's huge pages. Random reads from small pages spend much of their time on
//! address translation, and faulting small pages in can take longer than filling them.

#![allow(unsafe_code, reason = "a binding to madvise")]

pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// Asks for huge pages wherever one fits into `bytes` from `address`. Best done before first use.
pub(crate) fn ask_for_huge(address: usize, bytes: usize) {
    let (start, end) =
        (address.next_multiple_of(HUGE_PAGE), (address + bytes) / HUGE_PAGE * HUGE_PAGE);
    if start < end {
        #[cfg(target_os = "linux")]
        // SAFETY: the advice changes no content, and fails harmlessly on an unmapped range.
        unsafe {
            libc::madvise(std::ptr::without_provenance_mut(start), end - start, libc::MADV_HUGEPAGE)
        };
    }
}

/// Zeros for a table that is used at random.
pub(crate) fn table(len: usize) -> Vec<u32> {
    let zeros = vec![0; len];
    ask_for_huge(zeros.as_ptr().addr(), size_of_val(&zeros[..]));
    zeros
}

//! Host memory: getting it, and knowing how much is left.

use std::alloc::Layout;

use super::Ptr;
use crate::backend::Address;
use crate::pages::{self, HUGE_PAGE};

fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes, if bytes >= 2 * HUGE_PAGE { HUGE_PAGE } else { 64 }).ok()
}

pub(super) fn allocate(bytes: usize) -> Option<Ptr> {
    let layout = layout(bytes)?;
    // SAFETY: the allocator never asks for zero bytes.
    let ptr = unsafe { std::alloc::alloc(layout) };
    if !ptr.is_null() && layout.align() == HUGE_PAGE {
        pages::ask_for_huge(ptr.addr(), bytes);
    }
    (!ptr.is_null()).then(|| Ptr(ptr.expose_provenance()))
}

pub(super) fn free(ptr: Ptr, bytes: usize) {
    if let Some(layout) = layout(bytes) {
        // SAFETY: `allocate` returned this pointer for this size.
        unsafe { std::alloc::dealloc(ptr.host(), layout) };
    }
}

/// What Linux and the process's control groups leave free; unlimited on other systems.
pub(super) fn available() -> usize {
    available_from(&|path| std::fs::read_to_string(path).ok())
}

fn available_from(read: &dyn Fn(&str) -> Option<String>) -> usize {
    let field = |path: &str, name: &str| -> Option<usize> {
        let text = read(path)?;
        text.lines()
            .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
    };
    let mut least = field("/proc/meminfo", "MemAvailable:").map_or(usize::MAX, |kib| kib << 10);
    for line in read("/proc/self/cgroup").unwrap_or_default().lines() {
        let (root, [limit, usage, cache], group) = match line.splitn(3, ':').collect::<Vec<_>>()[..]
        {
            [_, "", group] => ("", ["max", "current", "inactive_file "], group),
            [_, "memory", group] => {
                ("/memory", ["limit_in_bytes", "usage_in_bytes", "total_inactive_file "], group)
            }
            _ => continue,
        };
        for folder in std::path::Path::new(group).ancestors() {
            let folder = folder.to_string_lossy();
            let file = |name| {
                format!("/sys/fs/cgroup{root}{}/memory.{name}", folder.trim_end_matches('/'))
            };
            if let (Some(limit), Some(usage)) = (field(&file(limit), ""), field(&file(usage), "")) {
                let held = usage.saturating_sub(field(&file("stat"), cache).unwrap_or(0));
                least = least.min(limit.saturating_sub(held));
            }
        }
    }
    least
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_container_limit_lowers_what_is_available() {
        let read = |limit: &'static str| {
            move |path: &str| {
                Some(String::from(match path {
                    "/proc/meminfo" => "MemTotal: 99 kB\nMemAvailable:   64 kB\n",
                    "/proc/self/cgroup" => "0::/pod/job\n",
                    "/sys/fs/cgroup/pod/memory.max" => limit,
                    "/sys/fs/cgroup/pod/memory.current" => "3000\n",
                    "/sys/fs/cgroup/pod/memory.stat" => "anon 5\ninactive_file 500\n",
                    _ => return None,
                }))
            }
        };
        assert_eq!(super::available_from(&read("10000\n")), 7500);
        assert_eq!(super::available_from(&read("max\n")), 64 << 10);
    }
}

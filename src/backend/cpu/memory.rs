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

/// What the system and the process's control groups leave free.
pub(super) fn available() -> usize {
    let mut system = sysinfo::System::new();
    system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
    // A system that `sysinfo` cannot ask has no memory at all.
    let free = if system.total_memory() == 0 { u64::MAX } else { system.available_memory() };
    left_by_groups(&|path| std::fs::read_to_string(path).ok())
        .min(free.try_into().unwrap_or(usize::MAX))
}

/// The page cache gives way before a group's limit is reached, but `sysinfo` counts it as used.
fn left_by_groups(read: &dyn Fn(&str) -> Option<String>) -> usize {
    let field = |path: &str, name: &str| -> Option<usize> {
        let text = read(path)?;
        text.lines()
            .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
    };
    let mut least = usize::MAX;
    for line in read("/proc/self/cgroup").unwrap_or_default().lines() {
        let (root, [limit, usage, prefix], group) = match line.splitn(3, ':').collect::<Vec<_>>()[..]
        {
            [_, "", group] => ("", ["max", "current", ""], group),
            [_, "memory", group] => {
                ("/memory", ["limit_in_bytes", "usage_in_bytes", "total_"], group)
            }
            _ => continue,
        };
        for folder in std::path::Path::new(group).ancestors() {
            let folder = folder.to_string_lossy();
            let file = |name| {
                format!("/sys/fs/cgroup{root}{}/memory.{name}", folder.trim_end_matches('/'))
            };
            if let (Some(limit), Some(usage)) = (field(&file(limit), ""), field(&file(usage), "")) {
                let cache = ["active_file ", "inactive_file "]
                    .map(|name| field(&file("stat"), &format!("{prefix}{name}")));
                let held = usage.saturating_sub(cache.iter().flatten().sum());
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
                    "/proc/self/cgroup" => "0::/pod/job\n",
                    "/sys/fs/cgroup/pod/memory.max" => limit,
                    "/sys/fs/cgroup/pod/memory.current" => "3000\n",
                    "/sys/fs/cgroup/pod/memory.stat" => {
                        "anon 5\ninactive_file 500\nactive_file 2000\n"
                    }
                    _ => return None,
                }))
            }
        };
        assert_eq!(super::left_by_groups(&read("10000\n")), 9500);
        assert_eq!(super::left_by_groups(&read("max\n")), usize::MAX);
        assert!((1..usize::MAX).contains(&super::available()));
    }
}

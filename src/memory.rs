//! Tunes glibc's allocator. Call one of the `favour` functions, before any thread starts.
#![expect(unsafe_code, reason = "glibc's settings have no safe binding")]

/// For a short run on several threads, whose heaps would otherwise grow by one system call for each page.
pub fn favour_speed() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the calls take plain integers and a pointer to a live value, and no other thread is allocating.
    unsafe {
        // Each thread's heap reserves 64 MiB of address space, which `ulimit -v` may not allow.
        let mut space = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        if libc::getrlimit(libc::RLIMIT_AS, &raw mut space) == 0 && space.rlim_cur == libc::RLIM_INFINITY {
            libc::mallopt(libc::M_TOP_PAD, 32 << 20);
        } else {
            favour_size();
        }
    }
}

/// By default there are eight arenas for each core, which learn to keep large blocks. A burst of installs would then set
/// the controller's size for good.
pub fn favour_size() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these calls take plain integers, and no other thread is allocating.
    unsafe {
        // On a host that gives huge pages to everyone, each thread's stack could take 2 MiB.
        let (on, unused): (libc::c_ulong, libc::c_ulong) = (1, 0);
        libc::prctl(libc::PR_SET_THP_DISABLE, on, unused, unused, unused);
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
    }
}

/// Returns free pages to the system now and then, for as long as it is polled.
pub async fn give_back() {
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: it touches only free memory, under the allocator's own lock.
        unsafe {
            libc::malloc_trim(0);
        }
    }
}

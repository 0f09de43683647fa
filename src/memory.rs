//! Tunes glibc's allocator.
#![expect(unsafe_code, reason = "glibc's settings have no safe binding")]

/// Call this before any thread starts. By default glibc has eight arenas for each core and keeps large freed blocks,
/// so one burst of installs would set the controller's size for good.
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

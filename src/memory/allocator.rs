//! Tunes glibc's allocator, and counts what each thread takes from it.
#![expect(unsafe_code, reason = "an allocator and glibc's settings have no safe binding")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// It has no destructor, so it can be used without allocating, and while its thread ends.
thread_local!(static HELD: Cell<isize> = const { Cell::new(0) });

struct Counting;

/// glibc adds a header of 8 bytes, and hands out multiples of 16 from 32 on.
fn block(size: usize) -> isize {
    (size.wrapping_add(23) & !15).max(32).cast_signed()
}

fn count(bytes: isize) {
    HELD.set(HELD.get().wrapping_add(bytes));
}

// SAFETY: each method passes its arguments to the system's allocator, which has the same contract.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(block(layout.size()));
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(block(layout.size()));
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(block(size).wrapping_sub(block(layout.size())));
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(block(layout.size()).wrapping_neg());
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// What this thread has allocated, less what it has freed. Only the difference of two readings has a meaning.
pub(super) fn held() -> isize {
    HELD.get()
}

/// Counts a buffer that another thread has allocated as this thread's.
pub fn adopt(buffer: Vec<u8>) -> Vec<u8> {
    count(block(buffer.capacity()));
    buffer
}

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
        trim();
    }
}

pub(super) fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches only free memory, under the allocator's own lock.
    unsafe {
        libc::malloc_trim(0);
    }
}

//! Ceilings on what relaying costs, in counts that hold on any host: allocations, and bytes copied.
//!
//! This is a program of its own, since it replaces the allocator and `memcpy`.
#![allow(unsafe_code)]

#[allow(dead_code)]
#[path = "proxy/rig.rs"]
mod rig;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ffi::c_void;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::rig::*;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static COPIED: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes each call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.with(|count| count.set(count.get() + 1));
        // SAFETY: the caller's promises are those that this call needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(to: *mut c_void, from: *const c_void, length: usize) -> *mut c_void {
    COPIED.with(|count| count.set(count.get() + length));
    // SAFETY: the caller's promises are those that this call needs.
    unsafe { std::ptr::copy(from.cast::<u8>(), to.cast(), length) };
    to
}

/// Has a proxy with a secret relay `requests` answers of `length` bytes, on a thread of its own.
/// Returns that thread's allocations, and the bytes that it copied.
async fn relay(requests: usize, length: usize) -> (usize, usize) {
    let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n");
    let upstream = Upstream::answering(head + &"!".repeat(length)).await;
    let rig = Rig::guarding(&upstream);

    let (client, stream) = UnixStream::pair().unwrap();
    let stream = stream.into_std().unwrap();
    let proxy = rig.proxy.clone();
    let serving = tokio::task::spawn_blocking(move || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let before = (ALLOCATIONS.get(), COPIED.get());
        runtime.enable_all().build().unwrap().block_on(async {
            let stream = UnixStream::from_std(stream).unwrap();
            proxy.serve("api.test", upstream.port, stream).await;
        });
        (ALLOCATIONS.get() - before.0, COPIED.get() - before.1)
    });

    let connector = trusting(rig.proxy.ca_pem(), "http/1.1");
    let name = "api.test".try_into().unwrap();
    let mut client = connector.connect(name, client).await.unwrap();
    let request = format!(
        "GET / HTTP/1.1\r\nHost: api.test\r\n{}\r\n",
        rig.key_header()
    );
    let mut body = vec![0; length];
    for _ in 0..requests {
        client.write_all(request.as_bytes()).await.unwrap();
        assert_has(
            &read_until(&mut client, "\r\n\r\n").await.unwrap(),
            &["200 OK"],
        );
        client.read_exact(&mut body).await.unwrap();
    }
    drop(client);
    serving.await.unwrap()
}

#[tokio::test]
async fn a_small_request_stays_under_its_ceiling_of_allocations() {
    // Both are beyond the burst of events, so that those count the same in each.
    let (fewer, _) = relay(3000, 1024).await;
    let (more, _) = relay(4000, 1024).await;
    let each = (more - fewer) / 1000;
    assert!((1..=24).contains(&each), "{each}");
}

#[tokio::test]
async fn a_byte_of_a_download_is_copied_about_once() {
    let length = 64 << 20;
    let (_, copied) = relay(1, length).await;
    assert!((length..length * 3 / 2).contains(&copied), "{copied}");
}

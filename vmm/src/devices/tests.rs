//! The transport, the ring, and the block, entropy and balloon devices, on mock queues.

use std::fs::File;
use std::os::unix::fs::FileExt;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use virtio_bindings::virtio_mmio::*;
use vm_memory::{Bytes, GuestAddress};

use super::mock::{Driver, MEMORY_SIZE, NEXT, Part, WRITE};
use super::{Balloon, Block, Entropy, hostile};

const READ: u32 = 0;
const STORE: u32 = 1;
const FLUSH: u32 = 4;
const NEEDS_RESET: u32 = 64;

/// A disk of four sectors, each filled with its number.
fn disk(writable: bool) -> (Driver<Block>, File) {
    let image = tempfile::tempfile().unwrap();
    image.write_all_at(&[[0; 512], [1; 512], [2; 512], [3; 512]].concat(), 0).unwrap();
    (Driver::started(|wires| Block::new(image.try_clone()?, writable, wires)), image)
}

fn header(kind: u32, sector: u64) -> Vec<u8> {
    [kind.into(), sector].map(u64::to_le_bytes).concat()
}

/// Returns the status byte.
fn request(driver: &mut Driver<Block>, kind: u32, sector: u64, data: &[u8]) -> u8 {
    driver.offer(0, &[Part::Readable(&header(kind, sector)), Part::Readable(data), Part::Writable(1)]);
    driver.device().serve();
    driver.completed(0).unwrap().1[0]
}

fn content(image: &File) -> Vec<u8> {
    let mut bytes = vec![0; image.metadata().unwrap().len() as usize];
    image.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

#[test]
fn a_disk_reads_back_what_was_written_however_the_request_is_split() {
    let (mut driver, _) = disk(true);
    assert_eq!((request(&mut driver, STORE, 2, &[9; 512]), request(&mut driver, FLUSH, 0, &[])), (0, 0));
    let header = header(READ, 1);
    let (front, back) = header.split_at(5);
    driver.offer(0, &[Part::Readable(front), Part::Readable(back), Part::Writable(100), Part::Writable(925)]);
    driver.device().serve();
    assert_eq!(driver.completed(0), Some((1025, [&[1; 512][..], &[9; 512], &[0]].concat())));
}

#[test]
fn a_read_only_disk_refuses_writes() {
    let (mut driver, image) = disk(false);
    assert_eq!(request(&mut driver, STORE, 0, &[9; 512]), 1);
    assert_eq!(content(&image)[..512], [0; 512]);
}

#[test]
fn a_write_past_the_end_fails_and_does_not_grow_the_image() {
    let (mut driver, image) = disk(true);
    for sector in [3, 4, 1 << 40, u64::MAX / 512 + 1, u64::MAX] {
        assert_eq!(request(&mut driver, STORE, sector, &[9; 1024]), 1, "sector {sector}");
    }
    assert_eq!(request(&mut driver, 99, 0, &[]), 2);
    assert!(content(&image).len() == 2048 && !content(&image).contains(&9));
}

#[test]
fn a_malformed_chain_comes_back_untouched_and_the_queue_goes_on() {
    let (mut driver, _) = disk(true);
    let chains: [&[_]; 4] = [
        &[(0x9000, 16, NEXT, 0)],
        &[(0x9000, 16, NEXT, 1), (MEMORY_SIZE - 8, 513, WRITE, 0)],
        &[(0x9000, 16, NEXT, 1), (u64::MAX, 513, WRITE, 0)],
        &[(0xa000, 513, WRITE | NEXT, 1), (0x9000, 16, 0, 0)],
    ];
    for chain in chains {
        (0..).zip(chain).for_each(|(index, descriptor)| driver.describe(0, index, *descriptor));
        driver.publish(0, 0);
        driver.device().serve();
        assert_eq!(driver.completed(0).unwrap().0, 0, "{chain:x?}");
    }
    assert_eq!(request(&mut driver, FLUSH, 0, &[]), 0);
}

#[test]
fn entropy_differs_each_time_and_comes_in_bounded_amounts() {
    let mut driver = Driver::started(|wires| Ok(Entropy::new(wires)));
    [64, 64, 60_000].into_iter().for_each(|size| driver.offer(0, &[Part::Writable(size)]));
    driver.device().serve();
    let [first, second, large] = [(); 3].map(|()| driver.completed(0).unwrap());
    assert_eq!((first.0, second.0, large.0), (64, 64, 256));
    assert_ne!(first.1, second.1);
}

#[test]
fn a_report_frees_the_whole_pages_that_it_names_and_no_others() {
    const START: u64 = 32 << 20;
    let mut driver = Driver::started(|wires| Ok(Balloon::new(wires)));
    driver.memory.write_slice(&[7; 8 << 12], GuestAddress(START)).unwrap();
    let page = |number: u64| START + (number << 12);
    let reports = [
        (2, (page(0) + 1, 3 << 12, WRITE, 0)),
        (2, (page(4) + 1, 4095, WRITE, 0)),
        (2, (page(5), 1 << 12, 0, 0)),
        (2, (page(6), u32::MAX, WRITE, 0)),
        (0, (page(7), 1 << 12, WRITE, 0)),
    ];
    for (queue, descriptor) in reports {
        driver.describe(queue, 0, descriptor);
        driver.publish(queue, 0);
        driver.device().serve();
        assert_eq!(driver.completed(queue).is_some(), queue == 2);
    }
    let left = [0, 1, 2, 3, 4, 5, 6, 7].map(|number| driver.memory.read_obj::<u8>(GuestAddress(page(number) + 9)));
    assert_eq!(left.map(Result::unwrap), [7, 0, 0, 7, 7, 7, 7, 7]);
}

#[test]
fn a_restored_disk_serves_the_requests_that_were_waiting_and_repeats_none() {
    let (mut driver, image) = disk(true);
    assert_eq!(request(&mut driver, STORE, 0, &[8; 512]), 0);
    image.write_all_at(&[5; 512], 0).unwrap();
    driver.offer(0, &[Part::Readable(&header(STORE, 1)), Part::Readable(&[9; 512]), Part::Writable(1)]);
    driver.restore(|wires| Block::new(image.try_clone()?, true, wires));
    driver.device().serve();
    assert_eq!((driver.completed(0), driver.completed(0)), (Some((1, vec![0])), None));
    assert_eq!(content(&image)[511..513], [5, 9]);
}

#[test]
fn a_ring_outside_memory_is_not_activated() {
    let mut driver = Driver::prepared(|wires| Ok(Entropy::new(wires)));
    driver.set(&[(VIRTIO_MMIO_QUEUE_USED_LOW, MEMORY_SIZE as u32 - 4), (VIRTIO_MMIO_STATUS, 15)]);
    assert_eq!(driver.get(VIRTIO_MMIO_STATUS), 15 | NEEDS_RESET);
}

#[test]
fn features_that_were_not_offered_are_refused_and_a_reset_stops_the_device() {
    let mut driver = Driver::started(|wires| Ok(Entropy::new(wires)));
    driver.set(&[(VIRTIO_MMIO_STATUS, 0)]);
    driver.offer(0, &[Part::Writable(8)]);
    driver.device().serve();
    assert_eq!((driver.completed(0), driver.get(VIRTIO_MMIO_QUEUE_READY)), (None, 0));

    driver.set(&[(VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1), (VIRTIO_MMIO_DRIVER_FEATURES, 0b101), (VIRTIO_MMIO_STATUS, 11)]);
    assert_eq!(driver.get(VIRTIO_MMIO_STATUS), 3);
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_hostile_driver_cannot_panic_a_device(script in proptest::collection::vec(any::<u8>(), 0..4000)) {
        hostile::queues(&script);
        hostile::vsock(&script);
    }
}

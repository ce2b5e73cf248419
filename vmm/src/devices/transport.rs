//! The virtio-mmio transport, version 2 (virtio 1.2, section 4.2).

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use virtio_bindings::virtio_config::{
    VIRTIO_CONFIG_S_DRIVER_OK as DRIVER_OK, VIRTIO_CONFIG_S_FEATURES_OK as FEATURES_OK,
    VIRTIO_CONFIG_S_NEEDS_RESET as NEEDS_RESET, VIRTIO_F_VERSION_1,
};
use virtio_bindings::virtio_mmio::*;
use virtio_bindings::virtio_ring::{VIRTIO_RING_F_EVENT_IDX, VIRTIO_RING_F_INDIRECT_DESC};
use virtio_queue::{Queue, QueueT};

use super::{Device, Driven, Memory, Ring, Wires};
use crate::lock;

/// KVM handles writes to these two registers itself.
pub(crate) const QUEUE_NOTIFY: u64 = VIRTIO_MMIO_QUEUE_NOTIFY as u64;
pub(crate) const INTERRUPT_ACK: u64 = VIRTIO_MMIO_INTERRUPT_ACK as u64;

/// The registers that can read differently after a write. Nothing else changes any.
pub(crate) const CHANGING: [u32; 4] =
    [VIRTIO_MMIO_DEVICE_FEATURES, VIRTIO_MMIO_QUEUE_NUM_MAX, VIRTIO_MMIO_QUEUE_READY, VIRTIO_MMIO_STATUS];

const VERSION_1: u64 = 1 << VIRTIO_F_VERSION_1;
const EVENT_IDX: u64 = 1 << VIRTIO_RING_F_EVENT_IDX;
const RING_FEATURES: u64 = VERSION_1 | EVENT_IDX | 1 << VIRTIO_RING_F_INDIRECT_DESC;

pub(crate) struct Transport {
    device: Arc<Mutex<dyn Driven>>,
    id: u32,
    offered: u64,
    config: Vec<u8>,
    memory: Memory,
    wires: Arc<Wires>,
    queues: Vec<Queue>,
    driver: Driver,
}

/// The registers that the driver writes, and that a reset clears.
#[derive(Default)]
struct Driver {
    status: u32,
    features: u64,
    offered_half: u32,
    accepted_half: u32,
    queue: usize,
}

impl Transport {
    pub(crate) fn new<D: Device + 'static>(device: Arc<Mutex<D>>, memory: Memory, wires: Arc<Wires>) -> Self {
        let offered = lock(&device).features() | RING_FEATURES;
        let config = lock(&device).config();
        let queues = (0..D::QUEUES).map(|_| Queue::new(D::QUEUE_SIZE).expect("the size is a power of two")).collect();
        Self { device, id: D::ID, offered, config, memory, wires, queues, driver: Driver::default() }
    }

    /// The offset of each word that may read as anything but zero.
    pub(crate) fn registers(&self) -> impl Iterator<Item = u64> {
        (0..u64::from(VIRTIO_MMIO_CONFIG) + self.config.len() as u64).step_by(4)
    }

    pub(crate) fn read(&self, offset: u64, data: &mut [u8]) {
        data.fill(0);
        if let Some(start) = offset.checked_sub(VIRTIO_MMIO_CONFIG.into()) {
            data.iter_mut().zip(self.config.iter().skip(start as usize)).for_each(|(to, from)| *to = *from);
        } else if let Ok(word) = <&mut [u8; 4]>::try_from(data) {
            *word = self.register(offset as u32).to_le_bytes();
        }
    }

    fn register(&self, offset: u32) -> u32 {
        let queue = self.queues.get(self.driver.queue);
        match offset {
            VIRTIO_MMIO_MAGIC_VALUE => u32::from_le_bytes(*b"virt"),
            VIRTIO_MMIO_VERSION => 2,
            VIRTIO_MMIO_DEVICE_ID => self.id,
            VIRTIO_MMIO_VENDOR_ID => u32::from_le_bytes(*b"skep"),
            VIRTIO_MMIO_DEVICE_FEATURES if self.driver.offered_half < 2 => {
                (self.offered >> (32 * self.driver.offered_half)) as u32
            }
            VIRTIO_MMIO_QUEUE_NUM_MAX => queue.map_or(0, |queue| queue.max_size().into()),
            VIRTIO_MMIO_QUEUE_READY => queue.is_some_and(Queue::ready).into(),
            // The share server raises its interrupt without the VMM's knowledge, and no configuration ever changes,
            // so every interrupt is about a ring.
            VIRTIO_MMIO_INTERRUPT_STATUS => VIRTIO_MMIO_INT_VRING,
            VIRTIO_MMIO_STATUS => self.driver.status,
            // A length of all ones says that there is no shared memory region.
            VIRTIO_MMIO_SHM_LEN_LOW | VIRTIO_MMIO_SHM_LEN_HIGH => u32::MAX,
            _ => 0,
        }
    }

    pub(crate) fn write(&mut self, offset: u64, data: &[u8]) {
        let Ok(value) = data.try_into().map(u32::from_le_bytes) else { return };
        let driver = &mut self.driver;
        match offset as u32 {
            VIRTIO_MMIO_DEVICE_FEATURES_SEL => driver.offered_half = value,
            VIRTIO_MMIO_DRIVER_FEATURES_SEL => driver.accepted_half = value,
            VIRTIO_MMIO_DRIVER_FEATURES if driver.status & FEATURES_OK == 0 && driver.accepted_half < 2 => {
                let shift = 32 * driver.accepted_half;
                driver.features = driver.features & !(u64::from(u32::MAX) << shift) | u64::from(value) << shift;
            }
            VIRTIO_MMIO_QUEUE_SEL => driver.queue = value as usize,
            VIRTIO_MMIO_STATUS => self.set_status(value),
            register => {
                if let Some(queue) = self.queues.get_mut(driver.queue) {
                    configure(queue, register, value);
                }
            }
        }
    }

    /// The writes that bring a new transport to this one's state. So a restore is checked as a driver's work is.
    pub(crate) fn save(&self) -> Result<Vec<(u32, u32)>, &'static str> {
        lock(&self.device).can_be_saved()?;
        let Driver { status, features, offered_half, accepted_half, queue } = self.driver;
        let mut writes = Vec::new();
        for half in 0..2 {
            let accepted = (features >> (32 * half)) as u32;
            writes.extend([(VIRTIO_MMIO_DRIVER_FEATURES_SEL, half), (VIRTIO_MMIO_DRIVER_FEATURES, accepted)]);
        }
        for (index, queue) in (0..).zip(&self.queues) {
            writes.extend([(VIRTIO_MMIO_QUEUE_SEL, index), (VIRTIO_MMIO_QUEUE_NUM, queue.size().into())]);
            let parts = [VIRTIO_MMIO_QUEUE_DESC_LOW, VIRTIO_MMIO_QUEUE_AVAIL_LOW, VIRTIO_MMIO_QUEUE_USED_LOW];
            for (low, address) in parts.into_iter().zip([queue.desc_table(), queue.avail_ring(), queue.used_ring()]) {
                writes.extend([(low, address as u32), (low + 4, (address >> 32) as u32)]);
            }
            writes.push((VIRTIO_MMIO_QUEUE_READY, queue.ready().into()));
        }
        writes.extend([
            (VIRTIO_MMIO_DEVICE_FEATURES_SEL, offered_half),
            (VIRTIO_MMIO_DRIVER_FEATURES_SEL, accepted_half),
            (VIRTIO_MMIO_QUEUE_SEL, queue as u32),
            (VIRTIO_MMIO_STATUS, status),
        ]);
        Ok(writes)
    }

    pub(crate) fn restore(&mut self, writes: &[(u32, u32)]) {
        writes.iter().for_each(|&(register, value)| self.write(register.into(), &value.to_le_bytes()));
        lock(&self.device).restored();
        // An interrupt may have been on its way to the APIC, and a driver takes no harm from one too many.
        let _ = self.wires.interrupt.write(1);
    }

    fn set_status(&mut self, status: u32) {
        if status == 0 {
            lock(&self.device).reset();
            self.queues.iter_mut().for_each(Queue::reset);
            self.driver = Driver::default();
            return;
        }
        let features = self.driver.features;
        let mut added = status & !self.driver.status;
        if features & VERSION_1 == 0 || features & !self.offered != 0 {
            added &= !FEATURES_OK;
        }
        self.driver.status |= added;
        if added & DRIVER_OK != 0 && self.activate().is_none() {
            self.driver.status |= NEEDS_RESET;
        }
    }

    /// The device gets copies of the queues, so later writes to their registers cannot move a ring that is in use.
    fn activate(&mut self) -> Option<()> {
        if self.driver.status & FEATURES_OK == 0 {
            return None;
        }
        let features = self.driver.features;
        let ring = |(index, queue): (usize, &Queue)| {
            let mut queue = Queue::try_from(queue.state()).ok().filter(|queue| queue.is_valid(self.memory))?;
            queue.set_event_idx(features & EVENT_IDX != 0);
            // That is zero for a new ring, and where the device had got to for one from a snapshot.
            let position = queue.used_idx(self.memory, Ordering::Acquire).ok()?.0;
            queue.set_next_avail(position);
            queue.set_next_used(position);
            Some(Ring::new(queue, index, self.memory, self.wires.clone()))
        };
        let rings = self.queues.iter().enumerate().map(ring).collect::<Option<_>>()?;
        lock(&self.device).activate(features, rings).ok()?;
        // The driver may have filled a queue before it set DRIVER_OK.
        self.wires.kicks.iter().try_for_each(|kick| kick.write(1).ok())
    }
}

fn configure(queue: &mut Queue, register: u32, value: u32) {
    match register {
        VIRTIO_MMIO_QUEUE_NUM => queue.set_size(value as u16),
        VIRTIO_MMIO_QUEUE_READY => queue.set_ready(value == 1),
        VIRTIO_MMIO_QUEUE_DESC_LOW => queue.set_desc_table_address(Some(value), None),
        VIRTIO_MMIO_QUEUE_DESC_HIGH => queue.set_desc_table_address(None, Some(value)),
        VIRTIO_MMIO_QUEUE_AVAIL_LOW => queue.set_avail_ring_address(Some(value), None),
        VIRTIO_MMIO_QUEUE_AVAIL_HIGH => queue.set_avail_ring_address(None, Some(value)),
        VIRTIO_MMIO_QUEUE_USED_LOW => queue.set_used_ring_address(Some(value), None),
        VIRTIO_MMIO_QUEUE_USED_HIGH => queue.set_used_ring_address(None, Some(value)),
        _ => {}
    }
}

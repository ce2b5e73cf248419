//! The MP table (Intel MultiProcessor Specification 1.4), which tells a kernel without ACPI of the vCPUs and the
//! I/O APIC.

/// The last KiB of base memory, one of the places where the kernel looks.
pub(super) const ADDRESS: u32 = 0x9_fc00;
/// The number of pins on KVM's I/O APIC.
pub(super) const INTERRUPT_LINES: u8 = 24;

const LOCAL_APIC: u32 = 0xfee0_0000;
const IO_APIC: u32 = 0xfec0_0000;
const REVISION: u8 = 4;
const POINTER_SIZE: u32 = 16;
const HEADER_SIZE: usize = 44;

pub(super) fn build(cpus: u8) -> Vec<u8> {
    let io_apic_id = cpus;
    let mut entries: Vec<Vec<u8>> = Vec::new();
    for cpu in 0..cpus {
        let (enabled, boots) = (1, u8::from(cpu == 0) << 1);
        // The signature and feature words that follow are left zero; the kernel reads CPUID instead.
        entries.push([&[0, cpu, 0x14, enabled | boots][..], &[0; 16]].concat());
    }
    entries.push([&[1, 0][..], b"ISA   "].concat());
    entries.push([[2, io_apic_id, 0x11, 1], IO_APIC.to_le_bytes()].concat());
    // Each line goes to the pin of the same number, edge-triggered like the ISA bus that it is on.
    entries.extend((0..INTERRUPT_LINES).map(|line| vec![3, 0, 0, 0, 0, line, io_apic_id, line]));
    // The legacy PIC goes to LINT0 of the first vCPU, and NMI to LINT1 of all.
    entries.extend([vec![4, 3, 0, 0, 0, 0, 0, 0], vec![4, 1, 0, 0, 0, 0, 0xff, 1]]);

    let body = entries.concat();
    let mut table = [
        &b"PCMP"[..],
        &((HEADER_SIZE + body.len()) as u16).to_le_bytes(),
        &[REVISION, 0],
        b"SKEP    COLONY      ",
        &[0; 6],
        &(entries.len() as u16).to_le_bytes(),
        &LOCAL_APIC.to_le_bytes(),
        &[0; 4],
        &body,
    ]
    .concat();
    table[7] = checksum(&table);
    let mut pointer = [&b"_MP_"[..], &(ADDRESS + POINTER_SIZE).to_le_bytes(), &[1, REVISION], &[0; 6]].concat();
    pointer[10] = checksum(&pointer);
    [pointer, table].concat()
}

/// The byte that makes `bytes` sum to zero.
fn checksum(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum: u8, byte| sum.wrapping_sub(*byte))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::VmSpec;

    #[test]
    fn the_table_for_the_most_vcpus_fits_its_kilobyte_and_sums_to_zero() {
        let bytes = build(VmSpec::MAX_CPUS);
        assert!(bytes.len() <= 1024);
        let (pointer, table) = bytes.split_at(16);
        assert_eq!((checksum(pointer), checksum(table)), (0, 0));
        assert_eq!(usize::from(u16::from_le_bytes([table[4], table[5]])), table.len());
        assert_eq!(table[HEADER_SIZE + 31 * 20..][..4], [0, 31, 0x14, 1]);
    }
}

//! A minimal KVM virtual machine monitor with virtio-fs shares, vsock and no network card.

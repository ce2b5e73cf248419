# shellcheck shell=bash
# skep's changes to the kernel's source. Each only makes a guest faster, and skep works without it.
# build.sh runs after this, and calls `edit_kernel` in the unpacked tree.

# Runs the sed script $3 on the function $2 of the file $1. Debian's updates may move the place, and
# must not keep anyone from building a kernel, so an edit that finds none is left out.
edit() {
    sed --in-place=.before "/^[a-z].*[ *]$2(/,/^}/ { $3
    }" "$1"
    if cmp --silent "$1" "$1.before"; then
        echo "left out: the edit of $2, which has changed"
    fi
}

edit_kernel() {
    # Each request to a share is a round trip to the host.

    # A new or removed entry changes its folder's size, times and links, but not who may use it. So
    # the next check of permissions need not ask the host.
    edit fs/fuse/dir.c fuse_dir_changed \
        's/fuse_invalidate_attr(dir)/fuse_invalidate_attr_mask(dir, FUSE_STATX_MODSIZE | STATX_NLINK)/'

    # The host refuses to create a name that exists, so O_EXCL needs no lookup first.
    edit fs/fuse/dir.c fuse_atomic_open \
        's/if (d_in_lookup(entry))/if (d_in_lookup(entry) \&\& (~flags \& (O_CREAT | O_EXCL)))/'

    # tar, npm and cp give each new file the owner and the mode that it has already. That is not
    # sent, if the attributes are cached for longer than a share that the host changes allows.
    edit fs/fuse/dir.c fuse_setattr '/if (!attr->ia_valid)/i\
        if (!(attr->ia_valid & ~(ATTR_UID | ATTR_GID | ATTR_MODE | ATTR_CTIME | ATTR_KILL_PRIV)) &&\
            (!(attr->ia_valid & ATTR_MODE) || attr->ia_mode == inode->i_mode) &&\
            !i_uid_needs_update(idmap, attr, inode) && !i_gid_needs_update(idmap, attr, inode) &&\
            !(READ_ONCE(get_fuse_inode(inode)->inval_mask) & STATX_MODE) &&\
            time_after64(get_fuse_inode(inode)->i_time, get_jiffies_64() + 2 * HZ))\
            return setattr_prepare(idmap, entry, attr);'

    # vsock receives into 32 buffers of 32 KiB, in place of a queue full of 4 KiB ones. Those are the
    # largest that the kernel does not give up allocating when its memory is fragmented.
    edit net/vmw_vsock/virtio_transport.c virtio_vsock_rx_fill '
        s/= VIRTIO_VSOCK_DEFAULT_RX_BUF_SIZE/= SKB_WITH_OVERHEAD(32 * 1024)/
        s/while (vq->num_free)/while (vq->num_free \&\& vsock->rx_buf_nr < 32)/'

    # A small packet moves to a small buffer, or a socket that nobody reads could hold megabytes.
    edit net/vmw_vsock/virtio_transport.c virtio_transport_rx_work '/virtio_transport_deliver_tap_pkt(skb)/i\
        if (skb->len && skb_headroom(skb) + skb->len < VIRTIO_VSOCK_DEFAULT_RX_BUF_SIZE) {\
            int room = VIRTIO_VSOCK_DEFAULT_RX_BUF_SIZE - skb_headroom(skb) - skb->len;\
            struct sk_buff *small = skb_copy_expand(skb, skb_headroom(skb), room, GFP_KERNEL);\
            if (small) {\
                consume_skb(skb);\
                skb = small;\
            }\
        }'

    # Memory that is free when the balloon starts has not been used, so the host holds none of it.
    # Reporting it would touch the guest's record of every page.
    edit mm/page_reporting.c page_reporting_register '/__page_reporting_request(prdev)/c\
        struct zone *zone;\
        struct page *page;\
        int type;\
        for_each_populated_zone(zone) {\
            spin_lock_irq(&zone->lock);\
            for (type = 0; type < MIGRATE_TYPES; type++)\
                list_for_each_entry(page, &zone->free_area[MAX_PAGE_ORDER].free_list[type], buddy_list)\
                    __SetPageReported(page);\
            spin_unlock_irq(&zone->lock);\
        }'

    # Overwriting the memory that only the boot needed would make the host back 3 MiB of it.
    edit arch/x86/mm/init.c free_init_pages 's/POISON_FREE_INITMEM/-1/'
}

# shellcheck shell=bash
# What a guest boots: Debian's kernel, its modules, the siw module that Debian leaves out, and an
# initial RAM disk. Nothing is installed on the host. Source common.sh and debian.sh first.

# 6.1, Debian 12's default, never raises LAST_WQE_REACHED on Soft-RoCE.
kernel_series=6.12
kernel=${cache:?}/kernel
boot_modules=(virtio_pci 9pnet_virtio 9p overlay)

kernel_release() {
    basename "$kernel"/lib/modules/*
}

# Emulated, a kernel takes seconds to decompress itself, so the guest boots the ELF image within.
# The offsets are the x86 boot protocol's: setup_sects, payload_offset and payload_length.
extract_kernel() {
    local image=$1 sectors offset length trailer=4
    sectors=$(od -An -tu1 -j $((0x1f1)) -N1 "$image")
    read -r offset length < <(od -An -tu4 -j $((0x248)) -N8 "$image")
    dd if="$image" bs=1M iflag=skip_bytes,count_bytes status=none \
        skip=$(((sectors + 1) * 512 + offset)) count=$((length - trailer)) | zstd --decompress >vmlinux
}

fetch_kernel() {
    local package
    package=$(dependencies_of "linux-image-$kernel_series-amd64") || true
    [[ -n $package ]] || die "apt does not know linux-image-$kernel_series-amd64: run 'apt-get update' on Debian 12"
    say "fetching $package into $kernel"
    unpack_packages "$package"
    [[ -d lib ]] || ln -s usr/lib lib
    extract_kernel boot/vmlinuz-*
    depmod --basedir . "$(kernel_release)"
}

build_siw() {
    local release headers needs driver=drivers/infiniband/sw/siw
    release=$(kernel_release)
    headers=linux-headers-$release
    mapfile -t needs < <(dependencies_of "$headers" | grep -E '^linux-(headers|kbuild)')
    ((${#needs[@]} > 0)) || die "apt no longer has $headers: remove $kernel to fetch a newer kernel"
    say "building the siw module for $release"
    mkdir work
    cd work || return
    unpack_packages "$headers" "${needs[@]}" "linux-source-$kernel_series"
    [[ -d lib ]] || ln -s usr/lib lib
    tar -xf "usr/src/linux-source-$kernel_series.tar.xz" --strip-components 1 \
        "linux-source-$kernel_series/$driver"
    sed -i "s| /usr/src/| $PWD/usr/src/|" "usr/src/$headers/Makefile"
    quietly make -C "usr/src/$headers" -j "$(nproc)" M="$PWD/$driver" \
        CONFIG_RDMA_SIW=m CONFIG_DEBUG_INFO_BTF_MODULES= modules
    strip --strip-debug -o "$kernel/lib/modules/$release/siw.ko" "$driver/siw.ko"
    depmod --basedir "$kernel" "$release"
    cd .. && rm -r work
}

# prepare_kernel DEVICE
prepare_kernel() {
    cached kernel fetch_kernel
    if [[ $1 == siw ]]; then
        cached kernel/siw build_siw
    fi
}

# make_initrd FILE: busybox, guest/init, and the modules that mount the host's files, numbered in
# the order in which they load.
make_initrd() {
    local tree=$1.tree module count=10
    mkdir -p "$tree"/{bin,modules}
    cp /bin/busybox "$tree/bin"
    cp "${root:?}/scripts/lib/guest/init" "$tree"
    while read -r module; do
        xz --decompress --force --stdout "$module" >"$tree/modules/$count.ko"
        count=$((count + 1))
    done < <(modprobe --dirname "$kernel" --set-version "$(kernel_release)" --show-depends --all \
        "${boot_modules[@]}" | sed -n 's/^insmod \(.*\.ko[.xz]*\).*/\1/p' | awk '!seen[$0]++')
    (cd "$tree" && find . | busybox cpio -o -H newc 2>/dev/null) >"$1"
}

# shellcheck shell=bash
# Everything that comes from Debian's archive, through the mirror that apt is configured with.
# Source common.sh first.

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        sudo "$@"
    fi
}

# install_missing PACKAGE...: for A|B, it installs A unless either is there.
install_missing() {
    local installed package missing=()
    installed=$(dpkg-query --show --showformat '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p')
    for package in "$@"; do
        grep -qxF "${package//|/$'\n'}" <<<"$installed" || missing+=("${package%%|*}")
    done
    ((${#missing[@]} > 0)) || return 0
    say "installing ${missing[*]}"
    as_root apt-get update -qq || say "some package lists could not be updated; trying with what there is"
    quietly as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install --yes --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}"
}

# install_list LIST: installs what is missing of a list in scripts/.
install_list() {
    local list=scripts/$1 packages
    if ! command -v dpkg-query >/dev/null; then
        say "this is not Debian: assuming that the equivalents of $list are installed"
        return
    fi
    mapfile -t packages < <(sed -E 's/[[:space:]]*(#.*)?$//; /^$/d' "${root:?}/$list")
    install_missing "${packages[@]}"
}

install_packages() {
    install_list packages.txt
    if has_open_mpi_5 && [[ $(command -v mpicc) == /usr/bin/mpicc && -e /etc/debian_version ]]; then
        cached open-mpi-threads fetch_thread_headers
    fi
}

# Debian 13's libopenmpi-dev has all internal headers but these.
fetch_thread_headers() {
    say "fetching the headers that libopenmpi-dev lacks"
    download_source openmpi
    tar -xf openmpi_*.orig.tar.* --strip-components 1 --wildcards '*/opal/mca/threads/pthreads/*.h'
    rm openmpi_*
}

# dependencies_of PACKAGE: the names of its direct dependencies.
dependencies_of() {
    apt-cache depends "$1" 2>/dev/null | sed -n 's/^ *Depends: //p'
}

# unpack_packages PACKAGE...: unpacks binary packages into the current folder, installing nothing.
unpack_packages() {
    local archive
    quietly apt-get download "$@"
    for archive in ./*.deb; do
        dpkg-deb --extract "$archive" .
        rm "$archive"
    done
}

# private_apt ARGUMENT...: apt-get with the sources in ./apt/sources.list, and its state beside them. It needs no root.
private_apt() {
    mkdir -p apt/lists/partial apt/parts
    quietly apt-get -o "Dir::Etc::SourceList=$PWD/apt/sources.list" -o "Dir::Etc::SourceParts=$PWD/apt/parts" \
        -o "Dir::State::Lists=$PWD/apt/lists" -o "Dir::Cache=$PWD/apt" "$@"
}

# download_source PACKAGE: fetches a source package's files into the current folder. Few machines
# list deb-src, so a private list is derived from the binary one.
download_source() {
    mkdir -p apt
    # shellcheck disable=SC2016  # the fields are apt's, not the shell's
    apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Origin: Debian' |
        sort -u >apt/sources.list
    [[ -s apt/sources.list ]] || die "apt knows no Debian mirror: run 'apt-get update'"
    private_apt update
    private_apt source --download-only "$1"
    rm -r apt
}

# download_from_debian_13 SOURCE PACKAGE...: fetches a source package's archives and some binary packages into the
# current folder.
download_from_debian_13() {
    local mirror packages=("${@:2}")
    mirror=$(debian_mirror)
    mkdir -p apt
    printf '%s %s trixie main\n' deb "$mirror" deb-src "$mirror" >apt/sources.list
    private_apt update
    private_apt download "${packages[@]/%//trixie}"
    private_apt source --download-only --tar-only "$1/trixie"
    rm -r apt
}

# The address of the Debian archive that apt uses.
debian_mirror() {
    local mirror
    # shellcheck disable=SC2016  # the field is apt's, not the shell's
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sort -u | sed -n 1p)
    [[ -n $mirror ]] || die "apt knows no Debian mirror: run 'apt-get update'"
    echo "$mirror"
}

# shellcheck shell=bash
# What the tests of installed and packaged builds share. Each works in $work, which is removed at its end.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/common.sh"

skip() {
    say "skipped: $*"
    exit 77
}

# Makes $work, with the sources of the outside programs, and enters it.
begin_work() {
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    chmod 755 "$work"
    cp -r "$root/tests/package/consumer" "$root/examples/mpi_all_to_all.c" "$work"
    cd "$work" || exit
    confine_open_mpi
    if command -v ccache >/dev/null; then
        export CMAKE_C_COMPILER_LAUNCHER=ccache CMAKE_CXX_COMPILER_LAUNCHER=ccache
    fi
    export CMAKE_GENERATOR=Ninja CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
}

# check_ring RANKS COMMAND...
check_ring() {
    local ranks=$1 rank expected output
    shift
    expected=$(for ((rank = 0; rank < ranks; rank++)); do
        echo "rank $rank of $ranks heard $(((rank + ranks - 1) % ranks))"
    done)
    output=$("$@" | sort) || die "failed: $*"
    [[ $output == "$expected" ]] || die "$* printed: $output"
}

# check_over_xrc RANKS COMMAND...: every rank's counters must show messages over XRC.
check_over_xrc() {
    local ranks=$1 counters
    shift
    counters=$(mktemp -d -p .)
    TRUNKLINE_LINKS=shm,xrc TRUNKLINE_STATS=$PWD/$counters quietly "$@"
    (($(grep -rlE '"operations": .*"xrc": [1-9]' "$counters" | wc -l) == ranks)) || die "did not use XRC: $*"
}

# Builds the outside programs by CMake and by pkg-config, and runs each alone.
check_consumers() {
    local flags program
    quietly cmake -S consumer -B built
    quietly cmake --build built
    read -ra flags < <(pkg-config --cflags --libs trunkline)
    quietly cc -std=c99 -Wall -Wextra -Werror consumer/ring.c -o built/ring_pc "${flags[@]}" \
        "-Wl,-rpath,$(pkg-config --variable=libdir trunkline)"
    for program in ring_c ring_cpp ring_pc; do
        check_ring 1 "built/$program"
    done
}

# Runs the outside programs and an MPI program on two pretend nodes, with the trunkline on PATH.
check_jobs() {
    check_ring 4 trunkline mpirun --soft-nodes 2 -n 4 built/ring_c
    check_ring 4 trunkline mpirun --soft-nodes 2 -n 4 built/ring_cpp
    quietly mpicc mpi_all_to_all.c -o built/mpi_all_to_all
    check_over_xrc 4 trunkline mpirun --soft-nodes 2 -n 4 built/mpi_all_to_all
}

# Runs this script again in mount and network namespaces of its own, where nothing that it does to /usr,
# /etc or /var outlasts it.
enter_scratch_system() {
    local layers folder
    if [[ ! ${TEST_SCRATCH_LAYERS-} ]]; then
        ((EUID == 0)) || skip "a scratch system needs root"
        unshare --mount --net true 2>/dev/null || skip "this host refuses new namespaces"
        layers=$(mktemp -d)
        local status=0
        TEST_SCRATCH_LAYERS=$layers unshare --mount --propagation private --net "$0" "$@" || status=$?
        rmdir "$layers"
        exit "$status"
    fi
    ip link set lo up
    mount -t tmpfs scratch "$TEST_SCRATCH_LAYERS"
    for folder in /usr /etc /var; do
        layers=$TEST_SCRATCH_LAYERS$folder
        mkdir -p "$layers/upper" "$layers/work"
        mount -t overlay scratch -o "lowerdir=$folder,upperdir=$layers/upper,workdir=$layers/work" "$folder" ||
            skip "this host has no overlay file system"
    done
}

# as_ordinary_user FUNCTION...: runs them as nobody, in $work, with the checkout and the build out of sight.
as_ordinary_user() {
    local script
    script="set -euo pipefail; $(declare -f); $(printf '%s; ' "$@")"
    chown -R nobody "$work"
    # shellcheck disable=SC2016
    unshare --mount --propagation private bash -c '
        for hidden in "${@:2}"; do [[ ! -d $hidden ]] || mount -t tmpfs hidden "$hidden" || exit; done
        exec setpriv --reuid=nobody --regid=nogroup --clear-groups env HOME="$PWD" bash -c "$1" "$0"
    ' "$0" "$script" "$root" "${build_folder:-$root}"
}

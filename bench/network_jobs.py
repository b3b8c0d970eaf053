"""Starts the jobs of bench/network, each on a timed fabric of its own, in a network that leads nowhere."""
import os
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from network_cases import CROWD, CROWDED, MODELS, Case

OURS = "trunkline"
LONGEST_JOB_SECONDS = 600
PRIVATE_NETWORK = Path(__file__).resolve().parents[1] / "scripts/lib/private-network"

# The budgets are those of a cluster, where the memlock limit is lifted.
ENVIRONMENT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
               "TRUNKLINE_PINNED_BUDGET": "64M", "TRUNKLINE_REGISTRATION_BUDGET": "4G"}

# UCX keeps its defaults but for these. docs/performance.md gives the reasons.
UCX_OPTIONS = ("--mca pml ucx --mca osc ucx --mca btl self "
               "--mca pml_ucx_tls any --mca pml_ucx_devices any").split()
UCX_ENVIRONMENT = {"UCX_TLS": "rc_mlx5,ud_mlx5,self", "UCX_NET_DEVICES": "mlx5_0:1",
                   "UCX_BUILTIN_MEMCPY_MIN": "inf", "UCX_NT_BUFFER_TRANSFER_MIN": "inf",
                   "UCX_KEEPALIVE_INTERVAL": "inf", "UCX_UD_MLX5_TIMEOUT": "60m",
                   "UCX_FENCE_MODE": "weak", "UCX_IB_ROCE_REACHABILITY_MODE": "all",
                   "UCX_WARN_UNUSED_ENV_VARS": "n"}

# Gives each rank a pretend host, and so a port, unless it has one; and one processor for all its threads.
PLACE_RANK = """rank=$OMPI_COMM_WORLD_RANK; export SOFTDEV_HOST=${SOFTDEV_HOST:-node$rank}
processors=($1); shift
exec taskset --cpu-list ${processors[rank % ${#processors[@]}]} "$@" """


# Linux shares the processors between sessions first, whatever the priorities within them.
PREFER_SESSION = "echo -20 >/proc/self/autogroup; "


@dataclass(frozen=True)
class Manner:
    """How jobs are run."""
    factor: float  # multiplies every dilation
    urgent: bool
    verbose: bool

    def dilation(self, usual: int) -> int:
        return max(1, round(usual * self.factor))

    def prelude(self) -> str:
        return PREFER_SESSION if self.urgent else ""


def in_private_network(command: list[str]) -> list[str]:
    """Its processes all end with it, or with the caller."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    return ["setpriv", "--pdeathsig", "KILL", "unshare", *as_root, "--pid", "--mount-proc", "--kill-child",
            str(PRIVATE_NETWORK), *command]


def fabric_settings(model: str, more: str = "") -> dict[str, str]:
    """The caller's own TRUNKLINE_SOFTDEV comes last, and so can change any figure."""
    callers = os.environ.get("TRUNKLINE_SOFTDEV", "")
    return {"TRUNKLINE_SOFTDEV": f"driver=mlx5,model={model},{more},{callers}"}


@dataclass(frozen=True)
class Contender:
    name: str
    tool: Path
    prefix: Path | None = None  # of another Open MPI and UCX than the system's
    lanes: tuple[int, ...] = (4,)  # of each adapter of a host

    def launcher(self, ranks: int) -> list[str]:
        if self.name == OURS:
            return [str(self.tool), "mpirun", "--soft-nodes", str(ranks)]
        mpirun = ["mpirun"]
        if self.prefix:
            mpirun = ["env", f"LD_LIBRARY_PATH={self.prefix}/lib", f"{self.prefix}/bin/mpirun"]
        return [str(self.tool), "softdev", "--", *mpirun, "--oversubscribe", *UCX_OPTIONS]


def run_job(contender: Contender, program: Path, cases: list[Case], manner: Manner) -> dict[Case, float]:
    ranks = CROWD if cases[0].pattern in CROWDED else 2
    processors = sorted(os.sched_getaffinity(0))
    named = {f"{case.pattern}:{case.size}:{case.buffers}:{manner.dilation(case.dilation())}": case
             for case in cases}
    # Touching every page of a crowd's pools would take long. The model charges them all the same.
    pinning = "pin=0" if ranks == CROWD else ""
    rails = len(contender.lanes)
    fabric = fabric_settings(cases[0].model, f"adapters={rails},second_lanes={contender.lanes[-1]},{pinning}")
    environment = ENVIRONMENT | UCX_ENVIRONMENT | dict(os.environ) | fabric
    if rails > 1:
        environment["TRUNKLINE_RAILS"] = str(rails)
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as work:
        command = [*contender.launcher(ranks), "-n", str(ranks), "--bind-to", "none",
                   "--mca", "mpi_yield_when_idle", str(int(ranks > len(processors))),
                   "bash", "-c", manner.prelude() + PLACE_RANK, "bash", " ".join(map(str, processors)),
                   str(program), f"{work}/meeting", *named]
        if manner.verbose:
            print(shlex.join(command), file=sys.stderr)
        watched = ["timeout", "-k", "5", str(LONGEST_JOB_SECONDS), *command]
        job = subprocess.run(in_private_network(watched), env=environment | {"TMPDIR": work},
                             stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                             text=True, check=False, start_new_session=True)
    rows = (line.split() for line in job.stdout.splitlines())
    times = {named[row[0]]: float(row[1]) for row in rows if len(row) == 2 and row[0] in named}
    failed = job.returncode != 0 or len(times) != len(cases)
    if manner.verbose or failed:
        print(job.stdout, file=sys.stderr)
    if failed:
        raise subprocess.SubprocessError(f"{contender.name} ended with status {job.returncode}, "
                                         f"after {len(times)} of {len(cases)} cases")
    seconds = time.monotonic() - start
    print(f"{contender.name} on {cases[0].model}, {ranks} ranks: {seconds:.0f} s", file=sys.stderr)
    return times


def split_into_jobs(cases: list[Case]) -> list[list[Case]]:
    jobs = ([case for case in cases if case.model == model and (case.pattern in CROWDED) == crowded]
            for model in MODELS for crowded in (False, True))
    return [job for job in jobs if job]

"""The launchers of Trunkline and of its peers on one host, and rounds of turns among them."""
import argparse
import os
import random
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")

ROOT = Path(__file__).resolve().parent.parent
OURS = "trunkline"
UCX = "mpirun --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS={},self"
PEERS = {"ob1+vader": "mpirun --mca pml ob1 --mca btl self,vader", "ucx": UCX.format("sm")}
NEWEST_PEERS = {"newest ob1": "mpirun --mca pml ob1 --mca btl self,sm", "newest ucx": PEERS["ucx"]}
ENVIRONMENT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
               "OMPI_MCA_oob_tcp_if_include": "lo", "OMPI_MCA_btl_tcp_if_include": "lo"} | dict(os.environ)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ours", default=shlex.join([str(ROOT / "build/release/bin/trunkline"), "mpirun"]),
                        metavar="LAUNCHER", help="default: build/release/bin/trunkline mpirun")
    parser.add_argument("--newest", metavar="PREFIX", help="adds the Open MPI 5 and UCX installed there")
    parser.add_argument("--rounds", type=positive, default=7)


def on_one_host(args: argparse.Namespace) -> dict[str, str]:
    launchers = {OURS: args.ours} | PEERS
    if args.newest:
        prefix = shlex.quote(args.newest)
        launchers |= {name: f"env LD_LIBRARY_PATH={prefix}/lib {prefix}/bin/{line}"
                      for name, line in NEWEST_PEERS.items()}
    return launchers


def take_turns(launchers: dict[str, str], measure: Callable[[str], Result]) -> dict[str, Result]:
    """In a random order, so that no transport always finds the machine in the same state."""
    results = {name: measure(launchers[name]) for name in random.sample(list(launchers), len(launchers))}
    return {name: results[name] for name in launchers}

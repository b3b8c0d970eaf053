#!/usr/bin/env python3
"""Runs mpi4py's tests under a launcher, one job for each module.

No job may crash or hang, and every test must pass that passes on stock Open MPI.

    TRUNKLINE_LINKS=shm,xrc run_mpi4py.py --link xrc -- trunkline mpirun --soft-nodes 2
"""
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import arguments
import evidence
from job import Failure, Launcher, Outcome
from run_mpich import SECONDS_UNDER_TEST, STOCK, STOCK_SPAWNING, print_first_lines, write_cache

HERE = Path(__file__).resolve().parent
# Debian's mpi4py belongs to Debian's Python, which need not be the first on PATH.
SYSTEM_PYTHON = "/usr/bin/python3"
# On two nodes, one pair shares a node and two do not.
RANKS = 3
SECONDS_FOR_STOCK = 300
# The modules that spawn, and their ranks. A pool's workers are all spawned by one.
SPAWNING = {"test_spawn": RANKS, "test_futures": 1}
SKIPPED = 77


def run(module: Path, launcher: Launcher, timeout: float) -> tuple[set[str], Outcome]:
    """Returns the tests that passed on every rank."""
    command = [SYSTEM_PYTHON, "-B", str(HERE / "mpi4py_rank.py"), str(module)]
    ranks = SPAWNING.get(module.stem, RANKS)
    with tempfile.TemporaryDirectory(prefix="outside-") as name:
        outcome = launcher.run(ranks, command, Path(name), timeout)
        lists = [Path(name, f"passed-{rank}") for rank in range(ranks)]
        passed = [set(path.read_text().splitlines()) if path.exists() else set() for path in lists]
    return set.intersection(*passed), outcome


def passed_on_stock(module: Path) -> set[str]:
    """It is cached beside the module."""
    cache = module.with_suffix(".stock.json")
    if not cache.exists():
        stock = STOCK_SPAWNING if module.stem in SPAWNING else STOCK
        passed, outcome = run(module, stock, SECONDS_FOR_STOCK)
        print(f"stock {module.stem}: {len(passed)} pass; {outcome.problem() or 'ended well'}", flush=True)
        write_cache(cache, sorted(passed))
    return set(json.loads(cache.read_text()))


def problem_of(passed: set[str], required: set[str], outcome: Outcome) -> str | None:
    missing = sorted(required - passed)
    return outcome.problem() or (f"only stock Open MPI passes {' '.join(missing)}" if missing else None)


def main() -> int:
    parser = arguments.make_parser(__doc__, timeout=SECONDS_UNDER_TEST)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="run just these modules, such as test_rma")
    parser.add_argument("--excuse", nargs="+", default=[], metavar="PREFIX",
                        help="tests that stock Open MPI passes only because it runs on one node")
    options, launcher = arguments.parse(parser)
    fetched = subprocess.run([HERE / "fetch_mpi4py_tests"], stdout=subprocess.PIPE, text=True)
    if fetched.returncode == SKIPPED:
        print("skipped: mpi4py's source package could not be fetched")
        return SKIPPED
    if fetched.returncode != 0:
        return 1
    folder = Path(fetched.stdout.strip())
    # A pool's workers import the module whose functions they are given.
    os.environ["PYTHONPATH"] = str(folder)
    names = {path.stem for path in folder.glob("test_*.py")}
    if unknown := set(options.only or []) - names:
        parser.error(f"there is no module {', '.join(sorted(unknown))}")

    failed, counters, total, total_on_stock = [], [], 0, 0
    for name in sorted(options.only or names):
        on_stock = passed_on_stock(folder / f"{name}.py")
        required = {test for test in on_stock if not test.startswith(tuple(options.excuse))}
        start = time.monotonic()
        under_test = Launcher(launcher, spawns=name in SPAWNING)
        passed, outcome = run(folder / f"{name}.py", under_test, options.timeout)
        problem = problem_of(passed, required, outcome)
        print(f"{name}: {problem or f'{len(passed)} pass'} ({time.monotonic() - start:.1f} s)", flush=True)
        if problem:
            failed.append(name)
            print_first_lines(outcome)
        counters += outcome.counters
        total += len(passed)
        total_on_stock += len(on_stock)
    print(f"\nunder test: {total} pass\nstock Open MPI: {total_on_stock} pass")
    try:
        if failed or total_on_stock == 0:
            raise Failure(" ".join(failed) or "stock Open MPI passes nothing")
        if options.link:
            print(evidence.check_link(counters, options.link, least_bytes=0))
    except Failure as failure:
        print(f"FAILED: {failure}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())

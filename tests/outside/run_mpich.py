#!/usr/bin/env python3
"""Runs one folder of MPICH's tests under a launcher.

Every program must pass or, with --against-stock, every one that stock Open MPI passes.

    TRUNKLINE_LINKS=shm,xrc run_mpich.py rma --against-stock --link xrc -- trunkline mpirun --soft-nodes 2
"""
import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import arguments
import evidence
import mpich_suite
from job import Failure, Launcher, Outcome
from mpich_suite import Case, Verdict

STOCK = Launcher("mpirun --mca pml ob1 --mca btl self,vader --mca mpi_yield_when_idle 1".split())
# vader does not reach another job.
STOCK_SPAWNING = Launcher("mpirun --mca pml ob1 --mca btl self,vader,tcp --mca mpi_yield_when_idle 1".split(),
                          spawns=True)
# MPICH's join listens on every interface.
PRIVATE_NETWORK = str(Path(__file__).resolve().parents[2] / "scripts/lib/private-network")
# MPICH's programs print "No Errors" at once, and spawn nothing, unless the universe is larger than their job.
ROOM_TO_SPAWN = ["env", "OMPI_MCA_orte_set_default_slots=16", "PRTE_MCA_prte_set_default_slots=16"]
# Stock Open MPI always gets this long: a hasty --timeout must not leave failures in the cache.
SECONDS_ALLOWED = 180
# Some programs make millions of round trips, and pretend nodes put each through the software adapter.
SECONDS_UNDER_TEST = 1200
LINES_SHOWN = 25


def launcher_for(folder: Path, launcher: Launcher) -> Launcher:
    if folder.name != "spawn":
        return launcher
    words = STOCK_SPAWNING.words if launcher is STOCK else launcher.words
    return replace(launcher, words=[PRIVATE_NETWORK, *ROOM_TO_SPAWN, *words], spawns=True)


def write_cache(cache: Path, results: object) -> None:
    """Replaces it whole, since another driver may be reading it."""
    with tempfile.NamedTemporaryFile("w", dir=cache.parent, delete=False) as update:
        json.dump(results, update, indent=1)
    Path(update.name).replace(cache)


def print_first_lines(outcome: Outcome) -> None:
    for line in outcome.output.splitlines()[:LINES_SHOWN]:
        print(f"    | {line}")


def stock_problems(folder: Path, cases: list[Case]) -> dict[str, str | None]:
    """What goes wrong under stock Open MPI, by case. It is cached beside the programs."""
    cache = folder / "stock-results.json"
    problems: dict[str, str | None] = json.loads(cache.read_text()) if cache.exists() else {}
    stock = launcher_for(folder, STOCK)
    for case in cases:
        if case.name not in problems:
            problems[case.name] = mpich_suite.run(case, stock, SECONDS_ALLOWED).problem
            print(f"stock {case.name}: {problems[case.name] or 'passed'}", flush=True)
            write_cache(cache, problems)
    return {case.name: problems[case.name] for case in cases}


def run_cases(cases: list[Case], launcher: Launcher, timeout: float,
              stock: dict[str, str | None]) -> dict[str, Verdict]:
    verdicts = {}
    for case in cases:
        verdict = verdicts[case.name] = mpich_suite.run(case, launcher, timeout)
        spawned = len(verdict.outcome.counters) - case.ranks
        extent = f", {spawned} spawned" if spawned > 0 else ""
        aside = f"; stock: {stock[case.name]}" if stock.get(case.name) else ""
        print(f"{case.name}: {verdict.problem or 'passed'} ({verdict.seconds:.1f} s{extent}{aside})",
              flush=True)
        if verdict.problem and not aside:
            print(f"    -n {case.ranks} {case.executable} {' '.join(case.arguments)}")
            print_first_lines(verdict.outcome)
    return verdicts


def print_names(title: str, names: set[str]) -> None:
    if names:
        print(f"{title} ({len(names)}): {' '.join(sorted(names))}")


def report(verdicts: dict[str, Verdict], stock: dict[str, str | None], excused: set[str]) -> None:
    failed = {name for name, verdict in verdicts.items() if verdict.problem}
    failed_stock = {name for name, problem in stock.items() if problem}
    print(f"\nunder test: {len(verdicts) - len(failed)} of {len(verdicts)} pass")
    if stock:
        print(f"stock Open MPI: {len(stock) - len(failed_stock)} of {len(stock)} pass")
    print_names("fail on both sides", failed & failed_stock)
    print_names("fail only on stock Open MPI", failed_stock - failed)
    print_names("fail, but are excused", (failed - failed_stock) & excused)
    if unexpected := failed - failed_stock - excused:
        raise Failure(" ".join(sorted(unexpected)))


def main() -> int:
    parser = arguments.make_parser(__doc__, timeout=SECONDS_UNDER_TEST)
    parser.add_argument("folder", help="such as pt2pt, rma, coll, comm, datatype, spawn or threads/pt2pt")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="run just these programs")
    parser.add_argument("--against-stock", action="store_true", help="compare with ob1 and vader on one node")
    parser.add_argument("--excuse", nargs="+", default=[], metavar="NAME",
                        help="programs whose failure is known to be Open MPI's own")
    options, launcher = arguments.parse(parser)

    folder = mpich_suite.build(options.folder)
    listed = mpich_suite.list_cases(folder)
    cases = [case for case in listed if case.executable.exists()]
    if unknown := set(options.only or []) - {case.name for case in cases}:
        parser.error(f"{options.folder} has no program {', '.join(sorted(unknown))}")
    if options.only:
        cases = [case for case in cases if case.name in options.only]
    else:
        print_names("skipped, as they do not build against this MPI",
                    {case.name for case in listed} - {case.name for case in cases})
    try:
        if not cases:
            raise Failure(f"no program was built in {folder}")
        stock = stock_problems(folder, cases) if options.against_stock else {}
        if stock and not options.only and all(stock.values()):
            raise Failure(f"stock Open MPI passes nothing; see {folder / 'stock-results.json'}")
        is_mixed = options.link == evidence.MIXED
        under_test = launcher_for(folder, Launcher(launcher, is_mixed=is_mixed))
        verdicts = run_cases(cases, under_test, options.timeout, stock)
        report(verdicts, stock, set(options.excuse))
        if options.link:
            counters = [rank for verdict in verdicts.values() for rank in verdict.outcome.counters]
            print(evidence.check_link(counters, options.link, least_bytes=0))
    except Failure as failure:
        print(f"FAILED: {failure}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())

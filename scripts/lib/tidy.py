"""usage: tidy.py BUILD-FOLDER SOURCE...

Runs clang-tidy over the sources, on every core.

Most of clang-tidy's time goes to the standard library's and GoogleTest's headers, over again for
each source. So sources with the same flags are first checked joined into one file. Joining can
make errors of its own, such as two private helpers of one name, so a batch never fails: the sources
that its diagnostics point to are checked again alone, and only those results count.
"""
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BATCH_SIZE = 24
# The compile commands are GCC's.
TIDY = ["clang-tidy", "--quiet", f"--config-file={ROOT}/.clang-tidy", "--extra-arg=-ferror-limit=0",
        "--extra-arg=-Wno-unknown-warning-option", "--extra-arg=-Wno-ignored-optimization-argument",
        "--extra-arg=-Wreserved-identifier", "--extra-arg=-Wno-error=reserved-identifier"]


@dataclass
class Batch:
    sources: list[Path]
    flags: tuple[str, ...]


def read_flags(build: Path) -> dict[Path, tuple[str, ...]]:
    """Each source's flags, less the compiler before them and the file names after them."""
    flags: dict[Path, tuple[str, ...]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        first = next(index for index, word in enumerate(words) if word.startswith("-"))
        flags.setdefault(Path(entry["file"]).resolve(), tuple(words[first:words.index("-o")]))
    return flags


def plan(sources: list[Path], flags: dict[Path, tuple[str, ...]]) -> tuple[list[Batch], list[Path]]:
    """Returns the batches, longest first, and the sources that have no company."""
    groups = defaultdict(list)
    alone = [source for source in sources if source not in flags]
    for source in sources:
        if source in flags:
            groups[flags[source], source.suffix].append(source)
    batches = []
    for (shared, _), group in groups.items():
        for start in range(0, len(group), BATCH_SIZE):
            members = group[start:start + BATCH_SIZE]
            if len(members) > 1:
                batches.append(Batch(members, shared))
            else:
                alone += members
    batches.sort(key=lambda batch: -sum(source.stat().st_size for source in batch.sources))
    return batches, alone


def run_tidy(arguments: list[str]) -> str | None:
    """Returns the diagnostics, or None if the check passes."""
    result = subprocess.run([*TIDY, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return result.stdout if result.returncode != 0 else None


def check_alone(build: Path, source: Path) -> str | None:
    return run_tidy(["-p", str(build), str(source)])


def find_suspects(batch: Batch) -> list[Path]:
    texts = [source.read_bytes() + b"\n" for source in batch.sources]
    owners = [source for source, text in zip(batch.sources, texts) for _ in range(text.count(b"\n"))]
    beside = [f"-iquote{folder}" for folder in sorted({source.parent for source in batch.sources})]
    with tempfile.TemporaryDirectory() as folder:
        joined = Path(folder, "joined" + batch.sources[0].suffix)
        joined.write_bytes(b"".join(texts))
        output = run_tidy([str(joined), "--", *batch.flags, *beside])
    if output is None:
        return []
    suspects: set[Path] = set()
    # One diagnostic is an error and the notes that follow it.
    for diagnostic in re.split(r"^(?=\S.*: (?:error|warning): )", output, flags=re.MULTILINE)[1:]:
        lines = re.findall(rf"^{re.escape(str(joined))}:(\d+):", diagnostic, re.MULTILINE)
        if not lines or "file not found" in diagnostic:
            # It lies in a header that any of them may include, or it ended the parse.
            return batch.sources
        suspects.update(owners[min(int(line), len(owners)) - 1] for line in lines)
    return sorted(suspects) or batch.sources


def main(build: Path, sources: list[Path]) -> int:
    batches, alone = plan(sources, read_flags(build))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        screenings = [pool.submit(find_suspects, batch) for batch in batches]
        checks = [pool.submit(check_alone, build, source) for source in alone]
        for screening in screenings:
            checks += [pool.submit(check_alone, build, source) for source in screening.result()]
        failures = [output for check in checks if (output := check.result()) is not None]
    print("".join(failures), end="")
    print(f"{len(sources)} sources, {len(checks)} of them checked alone, {len(failures)} with findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), [Path(name).resolve() for name in sys.argv[2:]]))

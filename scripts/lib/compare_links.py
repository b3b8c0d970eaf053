"""usage: compare_links.py RANKS FOLDER...

Prints the demo's table. Each folder is named after a link, and holds the counter files of a job.
"""
import json
import sys
from pathlib import Path

MIB = 1 << 20


def summarise(folder: Path, ranks: int) -> dict[str, str]:
    link = folder.name
    counters = [json.loads(path.read_text()) for path in folder.glob("rank-*.json")]
    if len(counters) != ranks:
        sys.exit(f"over {link}, {len(counters)} of {ranks} ranks wrote their counters")
    if not all(rank["bytes"][link] for rank in counters):
        sys.exit(f"some rank sent nothing over {link}")
    queue_pairs = [rank["send_qps_peak"] for rank in counters]
    pinned = [rank["pinned_bytes_peak"] / MIB for rank in counters]
    return {
        "": link,
        "port": ", ".join(sorted({rank["port"] for rank in counters})),
        "send queue pairs, most in one rank": f"{max(queue_pairs)}",
        "send queue pairs, whole job": f"{sum(queue_pairs)}",
        "pinned MiB, most in one rank": f"{max(pinned):.2f}",
        "pinned MiB, whole job": f"{sum(pinned):.2f}",
        "MiB sent over the link": f"{sum(rank['bytes'][link] for rank in counters) / MIB:.2f}",
    }


def main(ranks: int, folders: list[Path]) -> None:
    columns = [summarise(folder, ranks) for folder in folders]
    for row in columns[0]:
        print(f"{row:36}" + "".join(f"{column[row]:>12}" for column in columns))
    through_mlx5 = all(column["port"].startswith("mlx5") for column in columns)
    driver = "the system's libibverbs and libmlx5" if through_mlx5 else "its own verbs"
    print(f"\nThese are the ranks' own counters, on the software adapter, through {driver}.")


if __name__ == "__main__":
    main(int(sys.argv[1]), [Path(name) for name in sys.argv[2:]])

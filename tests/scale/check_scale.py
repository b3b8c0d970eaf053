"""Runs jobs of many real endpoints through `trunkline study`, which checks their data and their budgets."""
import argparse
import json
import subprocess
import sys
import tempfile

BYTES_PER_RANK = 16
BYTES_PER_CONTACTED_PEER = 512


def study(trunkline, options):
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run([trunkline, "study", "--json", "--out", folder, *options],
                                stdout=subprocess.PIPE, check=True)
    return json.loads(result.stdout)["points"]


def ranks(point):
    return point["job"]["nodes"] * point["job"]["ranks_per_node"]


def name(point):
    return "{pattern} on {nodes} x {ranks_per_node} over {link}, budget {qp_budget}".format(**point["job"])


def misses_of_plan(points):
    """The range of queue pairs is one number, unless a job on the mix has few messages."""
    for point in points:
        measured, predicted = point["measured"], point["predicted"]
        for key in ("send_qps", "pinned_bytes"):
            if not predicted[f"least_{key}"] <= measured[key] <= predicted[f"most_{key}"]:
                yield f"{name(point)}: {key} is {measured[key]}, but the plan is {predicted}"


def misses_of_growth(points):
    """Compares each pattern's smallest job with its largest."""
    for pattern in sorted({point["job"]["pattern"] for point in points}):
        small, *_, large = [point for point in points if point["job"]["pattern"] == pattern]
        grown, contacted = (large["measured"][key] - small["measured"][key]
                            for key in ("unpinned_bytes", "peers"))
        allowed = BYTES_PER_RANK * (ranks(large) - ranks(small)) + BYTES_PER_CONTACTED_PEER * contacted
        verdict = f"{name(large)}: an endpoint has grown by {grown} bytes, and may by {allowed}"
        print(verdict)
        if grown > allowed:
            yield verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("trunkline")
    parser.add_argument("--growth", action="store_true", help="memory may grow only by the bytes per peer")
    arguments, options = parser.parse_known_args()
    points = study(arguments.trunkline, options)
    for point in points:
        print(f"{name(point)}: {point['measured']}")
    misses = [*misses_of_plan(points), *misses_of_growth(points if arguments.growth else [])]
    sys.exit("\n".join(misses) or None)


if __name__ == "__main__":
    main()

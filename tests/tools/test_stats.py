"""`trunkline stats`, on the counter files of real jobs, whole and spoiled."""
import json
import re
import unittest
from pathlib import Path

from launching import CommandTest

MANUAL = Path(__file__).parents[2] / "docs/counters.md"


class StatsTest(CommandTest):
    def setUp(self):
        super().setUp()
        # 10 iterations, with the warm-up, of 4 messages of 1 MiB.
        self.trunkline("perf", "bandwidth", "-s", "1M", "-w", "4", "-i", "9", TRUNKLINE_STATS="job")
        self.file = self.folder / "job/rank-1.json"
        self.counters = json.loads(self.file.read_text())

    def change(self, **values):
        self.file.write_text(json.dumps(self.counters | values))

    def test_a_calm_job_needs_no_change(self):
        printed = self.trunkline("stats", "job").stdout
        self.assertIn("Ranks: 2. Nodes: 1.", printed)
        self.assertRegex(printed, r"\nshm +\d+ +40.0 MiB +100.0%\nxrc +0 ")
        self.assertRegex(printed, r"Busiest peers +Bytes\nrank 0 to 1 +40.0 MiB\n")
        self.assertIn("No budget was reached", printed)

    def test_after_a_flood_it_names_the_budget(self):
        self.trunkline("perf", "flood", "--check", "-s", "1k", "-w", "2000", "-i", "1",
                       TRUNKLINE_STATS="flood", TRUNKLINE_UNEXPECTED_BUDGET="1M")
        printed = self.trunkline("stats", "flood").stdout
        self.assertRegex(printed, r"unexpected messages .* \d+ times, on 1 of 4 ranks")
        self.assertEqual(re.findall(r"Raise (\w+)", printed), ["TRUNKLINE_UNEXPECTED_BUDGET"])

    def test_json_has_the_sums_and_the_advice(self):
        first = json.loads((self.folder / "job/rank-0.json").read_text())
        self.change(evictions=4, qp_budget=9, send_qps_peak=9, qp_budget_hits=3)
        line, = self.trunkline("stats", "--json", "job").stdout.splitlines()
        summary = json.loads(line)
        self.assertEqual(summary["format_version"], 1)
        self.assertEqual([summary[key] for key in ("job_size", "files", "nodes")], [2, 2, 1])
        for key in "operations", "bytes":
            sums = {link: first[key][link] + self.counters[key][link] for link in first[key]}
            self.assertEqual(summary[key], sums)
        self.assertEqual(summary["budgets"]["qp_budget"],
                         {"limit": 9, "peak": 9, "peak_rank": 1, "hits": 3, "ranks_hit": 1})
        self.assertEqual(summary["busiest_pairs"][0], {"from": 0, "to": 1, "bytes": first["bytes"]["shm"]})
        self.assertEqual(summary["events"]["evictions"], 4)
        self.assertRegex("".join(summary["advice"]), "^Raise TRUNKLINE_QP_BUDGET above 9")
        explained = re.findall(r"`(\w+)`", MANUAL.with_name("commands.md").read_text())
        self.assertEqual([key for key in summary if key not in explained], [])

    def test_each_budget_has_its_own_advice(self):
        for budget in [key.removesuffix("_hits") for key in self.counters if key.endswith("_hits")]:
            self.change(**{f"{budget}_hits": 3})
            printed = self.trunkline("stats", "job").stdout
            self.assertEqual(re.findall(r"Raise (\w+)", printed), [f"TRUNKLINE_{budget.upper()}"])

    def test_a_job_that_failed_over_is_not_called_calm(self):
        self.change(failovers=2)
        printed = self.trunkline("stats", "job").stdout
        self.assertRegex(printed, r"\nfailovers +2\n")
        self.assertIn("look for a port or an adapter that failed", printed)
        self.assertNotIn("no setting needs to change", printed)

    def test_missing_ranks_are_mentioned_and_unknown_keys_are_not(self):
        self.change(a_later_key=[1])
        (self.folder / "job/rank-0.json").unlink()
        self.assertIn("Only 1 of 2 ranks wrote a file", self.trunkline("stats", "job").stdout)

    def test_endpoints_without_a_job_are_added_up(self):
        for path, name in zip(sorted(self.folder.glob("job/*")), ("endpoint-0f.json", "endpoint-a1.json")):
            counters = json.loads(path.read_text()) | {"rank": 0, "job_size": 1}
            path.with_name(name).write_text(json.dumps(counters))
            path.unlink()
        printed = self.trunkline("stats", "job").stdout
        self.assertIn("Endpoints: 2. Nodes: 1.", printed)
        self.assertRegex(printed, r"\nshm +\d+ +40.0 MiB +100.0%\n")
        self.assertNotIn("Busiest", printed)

    def test_spoiled_files_are_refused(self):
        for text in self.file.read_text()[:100], "", "[]", "[" * 100000:
            self.file.write_text(text)
            self.assert_refused("stats job", 1, "job/rank-1.json: it is damaged")
        for values, message in [
            ({"format_version": 2}, "it has format 2, and this version of Trunkline reads up to 1"),
            ({"evictions": -1}, "'evictions' is missing, or of the wrong type"),
            ({"bytes": {"shm": "many"}}, "'shm' is missing"),
            ({"busiest_peers": [7]}, "'rank' is missing"),
            ({"bytes": self.counters["bytes"] | {"shm": 2**64 - 1}}, "exceeds 64 bits"),
            ({"rank": 0}, "it says that it is rank 0 of 2"),
            ({"job_size": 8}, "give each job its own folder"),
        ]:
            self.change(**values)
            self.assert_refused("stats job", 1, message)

    def test_a_pattern_gives_each_job_its_folder(self):
        for name in "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "LSB_JOBINDEX":
            self.environment.pop(name, None)
        for number, (variables, folder) in enumerate([
            ({"SLURM_JOB_ID": "41", "PBS_JOBID": "other"}, "41"),
            ({"PBS_JOBID": "42[3].server"}, "42[3].server"),
            ({"LSB_JOBID": "43", "LSB_JOBINDEX": "0"}, "43"),
            ({"LSB_JOBID": "43", "LSB_JOBINDEX": "2"}, "43_2"),
            ({"SLURM_JOB_ID": "../{step}"}, "_.__step_"),
        ]):
            self.trunkline("perf", "latency", "-s", "8", "-i", "1",
                           TRUNKLINE_STATS=f"{number}/{{job}}/%j{{x}}", **variables)
            self.assertTrue((self.folder / str(number) / folder / "%j{x}/rank-1.json").exists(), folder)

    def test_runs_within_one_job_or_without_any_stay_apart(self):
        latency = ["perf", "latency", "-s", "8", "-i", "1"]
        for _ in range(2):
            self.trunkline(*latency, TRUNKLINE_STATS="runs/{step}")
            self.on_soft_nodes(2, 2, *latency, TRUNKLINE_STATS="runs/{step}", SLURM_JOB_ID="41")
        self.assertEqual([len(list(run.iterdir())) for run in (self.folder / "runs").iterdir()], [2] * 4)

    def test_bad_folders(self):
        self.assert_refused("stats", 2, "DIR is required")
        self.assert_refused("stats missing", 1, "cannot read missing: No such file")
        self.assert_refused("stats .", 1, "run the job with TRUNKLINE_STATS=.")

    def test_the_manual_explains_every_key(self):
        explained = re.findall(r"`(\w+)`", MANUAL.read_text())
        self.assertEqual([key for key in self.counters if key not in explained], [])


if __name__ == "__main__":
    unittest.main()

"""`trunkline study`, on jobs of a few ranks."""
import csv
import fcntl
import json
import os
import signal
import subprocess
import unittest

from launching import CommandTest

ONE_POINT = "study --out out --nodes 2 --ranks-per-node 2 --patterns halo --links xrc"
HOSTILE = '=1+1,"</script><!-- <img src=x onerror="document.title=1">'


class StudyTest(CommandTest):
    def study(self, options, *more, **keywords):
        return self.trunkline(*options.split(), *more, **keywords)

    def file(self, extension):
        return self.folder / "out" / f"study.{extension}"

    def points(self):
        return json.loads(self.file("json").read_text())["points"]

    def assert_in_range(self, point, key):
        self.assertGreaterEqual(point["measured"][key], point["predicted"][f"least_{key}"], point)
        self.assertLessEqual(point["measured"][key], point["predicted"][f"most_{key}"], point)

    def test_every_link_and_pattern_follows_the_plan(self):
        result = self.study("study --out out --nodes 3 --ranks-per-node 2 --links rc,xrc,ud,mix --json")
        self.assertEqual(json.loads(result.stdout)["points"], self.points())
        self.assertEqual(len(self.points()), 4 * 5)
        steps = {"all-to-all": 6 * 5, "halo": 6 * 6, "incast": 2 * 5, "random": 6 * 8}
        for point in self.points():
            job, measured, predicted = point["job"], point["measured"], point["predicted"]
            with self.subTest(job=job):
                self.assertEqual(measured["checked_messages"], steps[job["pattern"]] * job["messages"])
                self.assertGreater(measured[job["link"].replace("mix", "ud") + "_messages"], 0)
                self.assertEqual(measured["send_qps"], predicted["send_qps"])
                self.assert_in_range(point, "pinned_bytes")
                self.assertTrue(point["software"])

    def test_two_rails_follow_the_plan(self):
        self.study("study --out out --nodes 4 --ranks-per-node 2 --patterns all-to-all --links mix "
                   "--qp-budgets 4,256 --pinned-budget 4M",
                   TRUNKLINE_RAILS="2", TRUNKLINE_SOFTDEV="adapters=2")
        self.assertEqual([point["predicted"]["send_qps"] for point in self.points()], [2, 3])
        for point in self.points():
            self.assertEqual(point["measured"]["send_qps"], point["predicted"]["send_qps"])
            self.assert_in_range(point, "pinned_bytes")

    def test_pools_that_grow_stay_in_the_range(self):
        self.study("study --out out --nodes 4 --ranks-per-node 8 --patterns incast --links rc,xrc,ud,mix "
                   "--qp-budgets 256 --size 8k --pinned-budget 4M")
        for point in self.points():
            self.assertEqual(point["measured"]["send_qps"], point["predicted"]["send_qps"])
            self.assert_in_range(point, "pinned_bytes")
        self.assertTrue(any(point["measured"]["pinned_bytes"] > point["predicted"]["least_pinned_bytes"]
                            for point in self.points()))

    def test_the_plan_knows_who_earns_a_connection(self):
        """Below 16 messages to a peer, timing decides, and only the range holds."""
        for traffic in ("--messages 1", "--messages 8", "--messages 1 --size 64k", "--messages 16",
                        "--messages 16 --size 64k"):
            self.study(f"study --out out --nodes 4 --ranks-per-node 4 --patterns random --links mix "
                       f"--qp-budgets 256 {traffic}")
        for point in self.points():
            self.assert_in_range(point, "send_qps")
            self.assert_in_range(point, "pinned_bytes")
        self.assertEqual(self.points()[0]["measured"]["send_qps"], 0)
        self.assertEqual(self.points()[2]["measured"]["send_qps"], 0)
        for point in self.points()[3:]:
            self.assertEqual(point["predicted"]["least_send_qps"], point["predicted"]["most_send_qps"])

    def test_a_file_without_a_pace_or_rails_holds_unpaced_points_on_one_rail(self):
        self.study(ONE_POINT, "--unpaced")
        result = json.loads(self.file("json").read_text())
        self.assertIs(result["points"][0]["job"].pop("paced"), False)
        self.assertEqual(result["points"][0]["job"].pop("rails"), 1)
        self.file("json").write_text(json.dumps(result))
        self.assertIn("saved earlier", self.study(ONE_POINT).stderr)

    def test_paced_points_are_kept_apart(self):
        self.study(ONE_POINT)
        result = json.loads(self.file("json").read_text())
        (old,) = result["points"]
        old["job"]["paced"] = True
        old["predicted"] = {key: value for key, value in old["predicted"].items()
                            if not key.startswith("least_") and key != "most_send_qps"}
        self.file("json").write_text(json.dumps(result))
        self.assertNotIn("saved earlier", self.study(ONE_POINT).stderr)
        kept, new = self.points()
        self.assertEqual({**kept, "predicted": None}, {**old, "predicted": None})
        self.assertEqual(kept["predicted"]["pinned_bytes"], kept["predicted"]["least_pinned_bytes"])
        self.assertIs(new["job"]["paced"], False)

    def test_wrong_data_fails_the_point(self):
        self.spoil_data()
        errors = self.study(ONE_POINT, "--size", "1M", status=1).stderr
        self.assertIn("has wrong data", errors)
        self.assertFalse(self.file("json").exists())

    def test_a_broken_budget_fails_the_study(self):
        self.study(ONE_POINT)
        result = json.loads(self.file("json").read_text())
        result["points"][0]["measured"]["unexpected_bytes"] = 2**40
        self.file("json").write_text(json.dumps(result))
        self.assertIn("over its budget", self.study(ONE_POINT, status=1).stderr)

    def test_resumes_after_an_interrupt(self):
        # The launcher for the second point waits for ever, until the file `go` exists.
        launcher = self.folder / "launch"
        launcher.write_text('#!/bin/sh\nnodes=$1; ranks=$2; shift 2\n'
                            '[ "$nodes" = 2 ] || [ -e go ] || exec sleep 600\n'
                            f'exec "{self.program}" mpirun --soft-nodes "$nodes" -n "$ranks" "$@"\n')
        launcher.chmod(0o755)
        arguments = [*ONE_POINT.split(), "--nodes", "3", "--launcher", "./launch {nodes} {ranks}"]
        with subprocess.Popen([self.program, *arguments], cwd=self.folder, env=self.environment, text=True,
                              stderr=subprocess.PIPE) as study:
            self.assertTrue(any(line.startswith("[1/2]") for line in study.stderr))
            study.send_signal(signal.SIGKILL)
        (first,) = self.points()
        self.assertIn("--timeout", self.trunkline(*arguments, "--timeout", "1", status=1).stderr)
        (self.folder / "go").touch()
        self.assertIn("saved earlier", self.trunkline(*arguments).stderr)
        self.assertEqual(self.points()[0], first)
        self.assertEqual([(point["launched"], point["measured"]["send_qps"]) for point in self.points()],
                         [(True, 1), (True, 2)])

    def test_a_launcher_must_start_the_job_that_was_asked_for(self):
        for launcher, message in (("env", "a job of 1"),
                                  (f"'{self.program}' mpirun --soft-nodes 4 -n {{ranks}}", "wrong node")):
            self.assertIn(message, self.study(ONE_POINT, "--launcher", launcher, status=1).stderr)

    def test_unreadable_results_are_left_alone(self):
        self.study(ONE_POINT)
        good = self.file("json").read_text()
        for text, message in ((good[:len(good) // 2], "damaged"), ("", "damaged"), ("[]", "damaged"),
                              (good.replace('"nodes": 2', '"nodes": 0'), "damaged"),
                              (good.replace('"evictions": 0', '"evictions": -1'), "damaged"),
                              (good.replace('"format_version": 1', '"format_version": 2'), "newer")):
            self.file("json").write_text(text)
            self.assert_refused(ONE_POINT, 1, message)
            self.assertEqual(self.file("json").read_text(), text)

    def test_bad_options_lose_nothing(self):
        self.study(ONE_POINT)
        before = self.file("json").read_text()
        for option, message in (("--nodes 0", "--nodes"), ("--nodes 99999999999999999999", "--nodes"),
                                ("--nodes 268435456", "number of ranks"), ("--nodes 5000", "--launcher"),
                                ("--size 12Q", "12Q"), ("--patterns star", "star"), ("--links tcp", "tcp"),
                                ("--qp-budgets 0", "--qp-budgets")):
            self.assert_refused(f"{ONE_POINT} {option}", 1, message)
        self.assert_refused("study --out out/study.json/below", 1, "out/study.json")
        self.assert_refused("study --out empty --report-only", 1, "no points")
        folder = os.open(self.folder / "out", os.O_RDONLY)
        self.addCleanup(os.close, folder)
        fcntl.flock(folder, fcntl.LOCK_EX)
        self.assert_refused(ONE_POINT, 1, "another study")
        self.assertEqual(self.file("json").read_text(), before)

    def test_names_stay_text(self):
        self.study(ONE_POINT, "--label", HOSTILE, SOFTDEV_HOST=HOSTILE)
        with self.file("csv").open(newline="") as file:
            (row,) = csv.DictReader(file)
        self.assertEqual((row["label"], row["host"]), ("'" + HOSTILE, "'" + HOSTILE))
        self.assertEqual(row["measured.send_qps"], "1")
        page = self.file("html").read_text()
        self.assertNotIn("<img", page)
        data = page.split('type="application/json">')[1].split("</script>")[0]
        (series,) = json.loads(data)
        self.assertEqual(series["points"][0]["label"], HOSTILE)
        self.assertEqual(series["plan"][-1]["ranks"], 2**20)


if __name__ == "__main__":
    unittest.main()

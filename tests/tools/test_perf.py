"""`trunkline perf`: every mode with checked data, each way of starting, and each format."""
import csv
import json
import re
import unittest

from launching import CommandTest

SIZES = [0, 13, 5000, 300000]


class PerfTest(CommandTest):
    def modes(self):
        modes = re.findall(r"(?m)^  ([a-z-]+) ", self.trunkline("perf", "--help").stdout.split("Modes:")[1])
        self.assertEqual(len(modes), 13)
        return modes

    def assert_every_mode_runs(self, run, link):
        for mode in self.modes():
            with self.subTest(mode=mode, link=link):
                sizes = [] if mode == "atomics" else ["--sizes", ",".join(map(str, SIZES))]
                printed = run("perf", mode, "--check", "--json", "-i", "3", "-w", "4", "--link", link, *sizes)
                result = json.loads(printed.stdout)
                self.assertEqual((result["mode"], result["checked"]), (mode, True))
                self.assertEqual([row["size"] for row in result["rows"]], SIZES if sizes else [8])
                for row in result["rows"]:
                    self.assertEqual((row["link"], row["software_device"]), (link, link != "shm"))
                    times = [row[f"{name}_us"] for name in ("min", "median", "p99", "p99.9", "max")]
                    self.assertEqual(times, sorted(times))
                    self.assertGreater(times[0], 0)


class OnOneHost(PerfTest):
    def test_every_mode(self):
        self.assert_every_mode_runs(self.trunkline, "shm")

    def test_every_mode_finds_damaged_data(self):
        self.spoil_data()
        for mode in self.modes():
            sizes = [] if mode == "atomics" else ["--sizes", "200k"]
            errors = self.trunkline("perf", mode, "--check", "-i", "3", "-w", "2", *sizes, status=1).stderr
            self.assertIn("wrong data", errors, mode)

    def test_rates_agree_with_the_times(self):
        for mode, ranks, messages in [("latency", 2, 1), ("bandwidth", 3, 5), ("bibandwidth", 2, 10),
                                      ("incast", 4, 15), ("all-to-all", 3, 6)]:
            printed = self.trunkline("perf", mode, "--csv", "-s", "1k", "-w", "5", "-i", "9", f"-n{ranks}")
            [row] = csv.DictReader(printed.stdout.splitlines())
            self.assertAlmostEqual(float(row["operations_per_s"]) * float(row["mean_us"]) / 1e6, messages)
            self.assertAlmostEqual(float(row["mb_per_s"]) * float(row["mean_us"]), messages * 1024, places=3)

    def test_the_table_has_a_row_for_each_size_of_a_range(self):
        lines = self.trunkline("perf", "--sizes", "0:4,1k", "-i", "2").stdout.splitlines()
        self.assertIn("# Over shm", lines)
        self.assertEqual([line.split()[0] for line in lines if line[0] != "#"], ["0", "1", "2", "4", "1024"])

    def test_the_clients_options_hold_for_the_server(self):
        server, place = self.start_server("perf")
        printed = self.trunkline("perf", "get", "--connect", place, "--check", "-s", "64k", "-i", "2").stdout
        self.assertRegex(printed, r"\n65536 +2 +64 ")
        self.assertEqual(self.errors_of(server), "")

    def test_a_server_of_another_command_is_refused(self):
        server, place = self.start_server("copy", "--discard")
        self.assert_refused(f"perf --connect {place}", 1, "the other side runs 'trunkline copy'")
        self.assertIn("the other side runs 'trunkline perf'", self.errors_of(server, 1))

    def test_bad_options(self):
        self.assert_refused("perf warp", 1, "there is no mode 'warp'")
        self.assert_refused("perf --sizes 12Q", 1, "'12Q' is not a size")
        self.assert_refused("perf --sizes 2G", 1, "from 0 to 1 GiB")
        self.assert_refused("perf --sizes 8:4", 1, "ends before it begins")
        self.assert_refused("perf --sizes 1:1G,1:1G,1:1G,1:1G,1:1G", 1, "at most 128")
        self.assert_refused("perf atomics --sizes 4", 1, "takes no --sizes")
        self.assert_refused("perf --window 0", 2, "--window")
        self.assert_refused("perf --iterations 99999999999999999999", 2, "--iterations")
        self.assert_refused("perf --ranks 1", 2, "--ranks")
        self.assert_refused("perf --json --csv", 1, "exclude each other")
        self.assert_refused("perf incast --ranks 6 --check --sizes 1G", 1, "the limit is 4 GiB")


class OverTheNetwork(PerfTest):
    def test_every_mode_on_every_link(self):
        for link in "xrc", "rc", "ud":
            self.assert_every_mode_runs(self.on_fabric, link)

    def test_under_a_launcher_the_table_marks_the_software_device(self):
        printed = self.on_soft_nodes(2, 4, "perf", "rate", "--check", "--link", "shm,xrc", "-i", "3").stdout
        self.assertIn("# 4 ranks", printed)
        self.assertIn("Over xrc on softdev0:1 (a software device): these are not a network's times", printed)

    def test_a_played_connectx_is_marked_too(self):
        printed = self.on_soft_nodes(2, 2, "perf", "rate", "--check", "--link", "shm,xrc", "-i", "3",
                                     TRUNKLINE_SOFTDEV="driver=mlx5").stdout
        self.assertIn("Over xrc on mlx5_0:1 (a software device): these are not a network's times", printed)


if __name__ == "__main__":
    unittest.main()

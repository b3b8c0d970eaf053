"""`trunkline plan`. test_study.py and tests/scale hold its predictions against real endpoints."""
import itertools
import json
import unittest

from launching import CommandTest

LARGE = "--nodes 1024 --ranks-per-node 64 --pinned-budget 64M"


class PlanTest(CommandTest):
    def plan(self, options, **variables):
        return json.loads(self.trunkline("plan", "--json", *options.split(), **variables).stdout)

    def queue_pairs(self, options, **variables):
        schemes = self.plan(options, **variables)["schemes"]
        return [schemes[name]["per_rank"]["send_qps"] for name in ("rc_private", "rc_srq", "xrc", "mix")]

    def test_queue_pairs_of_a_large_job(self):
        self.assertEqual(self.queue_pairs(LARGE), [65472, 65472, 1023, 256])
        self.assertEqual(self.plan(LARGE)["schemes"]["xrc"]["per_node"]["send_qps"], 1023 * 64)

    def test_table_marks_estimates(self):
        table = self.trunkline("plan", *LARGE.split()).stdout
        self.assertRegex(table, r"RC, private queues +65,472 +65,472 +~\S+ GiB +~")
        self.assertRegex(table, r"XRC +1,023 +65,472 +\d\S* KiB to \d\S* MiB +~")
        self.assertRegex(table, r"mix +256 +4,096 ")

    def test_traffic_and_budgets_matter(self):
        self.assertEqual(self.queue_pairs(LARGE + " --messages 1"), [65472, 65472, 1023, 0])
        self.assertEqual(self.queue_pairs(LARGE, TRUNKLINE_QP_BUDGET="7")[3], 7)
        self.assertEqual(self.queue_pairs(LARGE + " --qp-budget none", TRUNKLINE_QP_BUDGET="7")[3], 1023)
        self.assertEqual(self.queue_pairs("--nodes 64 --ranks-per-node 1 --pattern halo"), [6, 6, 6, 6])

    def test_rails_divide_the_budgets(self):
        self.assertEqual(self.queue_pairs(LARGE, TRUNKLINE_RAILS="2"), [65472, 65472, 1023, 128])
        self.assertEqual(self.queue_pairs(LARGE + " --qp-budget 1", TRUNKLINE_RAILS="2")[3], 1)
        small_mtu = LARGE + " --mtu 256"
        self.assertEqual(self.plan(small_mtu, TRUNKLINE_RAILS="2"), self.plan(small_mtu))
        striped = self.plan(LARGE + " --size 1M", TRUNKLINE_RAILS="2")["schemes"]["mix"]["per_rank"]
        self.assertEqual((striped["least_send_qps"], striped["most_send_qps"]), (128, 256))
        self.assertLessEqual(striped["most_pinned_bytes"], 64 * 2**20)
        hopeless = self.plan(LARGE + " --size 1M --memory 1M", TRUNKLINE_RAILS="4")
        self.assertIsNone(hopeless["settings_that_fit"])

    def test_few_messages_make_connections_an_estimate(self):
        for messages, expected in ((15, (0, 256, True)), (16, (256, 256, False))):
            mix = self.plan(f"{LARGE} --messages {messages}")["schemes"]["mix"]
            self.assertEqual((mix["per_rank"]["least_send_qps"], mix["per_rank"]["most_send_qps"],
                              "send_qps" in mix["estimates"]), expected)
        self.assertRegex(self.trunkline("plan", *LARGE.split(), "--messages", "15").stdout,
                         r"(?s)mix +~256 +~4,096 .* 0 to 256 queue pairs")

    def test_memory_is_a_range(self):
        for pattern in ("all-to-all", "halo", "incast", "random"):
            schemes = self.plan(f"{LARGE} --pattern {pattern}")["schemes"]
            for name, key in itertools.product(("rc_srq", "xrc", "mix"), ("pinned_bytes", "host_bytes")):
                plan = schemes[name]["per_rank"]
                self.assertTrue(0 < plan[f"least_{key}"] <= plan[key] <= plan[f"most_{key}"], plan)
                self.assertLess(plan[f"least_{key}"], plan[f"most_{key}"])
                self.assertLessEqual(plan["most_pinned_bytes"], 64 * 2**20)
                self.assertIn(key, schemes[name]["estimates"])

    def test_unpaced_changes_nothing(self):
        self.assertEqual(self.plan(LARGE + " --unpaced"), self.plan(LARGE))
        self.assertIs(self.plan(LARGE)["job"]["paced"], False)

    def test_smallest_and_largest_jobs(self):
        for pattern in ("all-to-all", "halo", "incast", "random"):
            self.assertEqual(self.queue_pairs(f"--nodes 1 --ranks-per-node 1 --pattern {pattern}"), [0] * 4)
        largest = self.plan("--nodes 32768 --ranks-per-node 8192")["schemes"]["rc_private"]
        self.assertEqual(largest["per_node"]["pinned_bytes"], largest["per_rank"]["pinned_bytes"] * 8192)

    def test_settings_that_fit_do_fit(self):
        answer = self.plan(LARGE + " --memory 3G")
        self.assertFalse(answer["schemes"]["mix"]["fits"])
        settings = answer["settings_that_fit"]
        variables = {f"TRUNKLINE_{name.upper()}": value for name, value in settings.items()}
        mix = self.plan("--nodes 1024 --ranks-per-node 64 --memory 3G", **variables)["schemes"]["mix"]
        self.assertTrue(mix["fits"])
        self.assertLessEqual(mix["per_node"]["most_host_bytes"], 3 * 2**30)
        self.assertIsNone(self.plan(LARGE + " --memory 1M")["settings_that_fit"])

    def test_bad_options(self):
        small = "plan --nodes 2 --ranks-per-node 2"
        self.assert_refused("plan", 1, "--nodes")
        self.assert_refused("plan --nodes 0 --ranks-per-node 2", 2, "--nodes")
        self.assert_refused("plan --nodes 18446744073709551617 --ranks-per-node 2", 2, "--nodes")
        self.assert_refused("plan --nodes 268435456 --ranks-per-node 64", 1, "number of ranks")
        self.assert_refused(small + " --size 12Q", 1, "--size is '12Q'")
        self.assert_refused(small + " --memory 99999999999999G", 1, "--memory")
        self.assert_refused(small + " --qp-budget 0", 1, "--qp-budget")
        self.assert_refused(small + " --pinned-budget 4k", 1, "at least")
        self.assert_refused(small + " --pattern star", 2, "star")


if __name__ == "__main__":
    unittest.main()

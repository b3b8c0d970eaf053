"""`trunkline selftest` on pretend nodes: sound ones pass, and a planted fault is laid at the right door."""
import platform
import re
import unittest

from launching import CommandTest


class SelfTest(CommandTest):
    def report(self):
        return (self.folder / "trunkline-selftest.txt").read_text()

    def with_one_bad_node(self, fault, *arguments):
        """Runs on three nodes, of which the second has the fault, and returns the nodes that are listed."""
        self.require_several_programs()
        selftest = [self.program, "selftest", *arguments]
        printed = self.trunkline("mpirun", "--soft-nodes", "3", "--mca", "pml", "ob1", "-n", "1", *selftest,
                                 ":", "-n", "1", "env", f"TRUNKLINE_SOFTDEV={fault}", *selftest,
                                 ":", "-n", "1", *selftest, status=1).stdout
        return dict(re.findall(r"(?m)^  ([\d.]+): (.*)", printed))


class WithoutExchanges(SelfTest):
    def test_alone_it_tries_every_link_with_itself(self):
        printed = self.on_fabric("selftest").stdout
        self.assertRegex(printed, r"conformance +[1-9]\d+ passed, 0 skipped, 0 differ harmlessly, 0 failed")
        for link in "shm", "xrc", "rc", "ud":
            self.assertRegex(printed, f"\n{link} +1 exchanges passed, 0 failed\n")
        self.assertIn("PASSED on one node", printed)
        self.assertIn("chosen: softdev0:1", self.report())

    def test_a_further_rail_is_checked_too(self):
        self.on_fabric("selftest", "--only", "conformance", TRUNKLINE_SOFTDEV="adapters=2")
        self.assertRegex(self.report(), r"(?ms)^pass +rc\.sends$.*^pass +rc\.sends on softdev1:1$")

    def test_it_passes_through_libmlx5(self):
        printed = self.on_soft_nodes(2, 4, "selftest", TRUNKLINE_SOFTDEV="driver=mlx5").stdout
        self.assertRegex(printed, r"conformance +[1-9]\d+ passed, 0 skipped, 0 differ harmlessly, 0 failed")
        self.assertRegex(printed, "(?s)on a software device.*PASSED on 2 nodes")
        self.assertIn("chosen: mlx5_0:1", self.report())
        if platform.machine() == "x86_64":
            self.assertIn("data path: direct", self.report())
            for link in "xrc", "rc", "ud":
                self.assertRegex(printed, f"\n{link} +4 exchanges passed.*\n{link}/plain +4 exchanges passed")

    def test_without_the_direct_path_each_link_runs_once(self):
        printed = self.on_fabric("selftest", "--only", "exchanges", TRUNKLINE_SOFTDEV="driver=mlx5",
                                 TRUNKLINE_LINKS="rc", TRUNKLINE_MLX5_DIRECT="off").stdout
        self.assertRegex(printed, "\nrc +1 exchanges passed, 0 failed\nPASSED")
        self.assertIn("data path: plain, since TRUNKLINE_MLX5_DIRECT is off", self.report())

    def test_without_a_device_it_tests_shared_memory(self):
        printed = self.on_fabric("selftest", TRUNKLINE_SOFTDEV="adapters=0").stdout
        self.assertRegex(printed, "shm +1 exchanges passed, 0 failed\nxrc +not tried")
        self.assertIn("PASSED on one node, which has no RDMA device", printed)

    def test_a_node_that_needs_a_device_fails_without_one(self):
        printed = self.on_fabric("selftest", status=1, TRUNKLINE_SOFTDEV="adapters=0",
                                 TRUNKLINE_LINKS="shm,rc").stdout
        self.assertIn("port: this host has no RDMA device", printed)
        self.assertEqual(self.with_one_bad_node("adapters=0", "--only", "conformance"),
                         {"127.0.0.3": "port: this host has no RDMA device"})

    def test_a_link_that_was_asked_for_must_be_there(self):
        printed = self.on_fabric("selftest", "--only", "exchanges", status=1, TRUNKLINE_SOFTDEV="xrc=0",
                                 TRUNKLINE_LINKS="xrc").stdout
        self.assertIn("xrc, which TRUNKLINE_LINKS names", printed)

    def test_a_corrupting_adapter_fails_its_node_alone(self):
        self.assertEqual(list(self.with_one_bad_node("corrupt=1", "--only", "conformance")), ["127.0.0.3"])
        self.assertIn("TRUNKLINE_SOFTDEV=corrupt=1", self.report())
        self.assertRegex(self.report(), r"(?m)^FAIL +\w")

    def test_the_report_keeps_join_keys_secret(self):
        settings = self.folder / "site.conf"
        settings.write_text("TRUNKLINE_JOIN_KEY = barley\n")
        self.on_fabric("selftest", "--only", "conformance", TRUNKLINE_LINKS="shm",
                       TRUNKLINE_CONFIG=str(settings), TRUNKLINE_JOIN_KEY="sesame")
        self.assertEqual(self.report().count("TRUNKLINE_JOIN_KEY=set"), 2)
        self.assertNotRegex(self.report(), "barley|sesame")

    def test_bad_options(self):
        self.assert_refused("selftest --timeout 0", 2, "--timeout")
        self.assert_refused("selftest --only half", 2, "--only")
        self.assert_refused("selftest --report missing/file", 1, "cannot write missing/file")


class WithExchanges(SelfTest):
    def test_sound_nodes_pass_on_every_link(self):
        printed = self.on_soft_nodes(3, 5, "selftest").stdout
        self.assertRegex(printed, "shm +2 exchanges passed, 0 failed\n")
        for link in "xrc", "rc", "ud":
            self.assertRegex(printed, f"\n{link} +5 exchanges passed, 0 failed\n")
        self.assertIn("PASSED on 3 nodes", printed)

    def test_a_corrupting_node_is_left_out_and_the_others_go_on(self):
        self.assertEqual(list(self.with_one_bad_node("corrupt=1")), ["127.0.0.3"])
        self.assertRegex(self.report(), "xrc +1 exchanges passed, 0 failed")

    def test_an_exchange_finds_damaged_data(self):
        self.spoil_data()
        printed = self.on_soft_nodes(2, 2, "selftest", "--only", "exchanges", status=1,
                                     TRUNKLINE_LINKS="rc").stdout
        self.assertRegex(printed, "FAILED on 2 of 2 nodes:\n.*exchange over rc with rank 1 on")
        self.assertIn("wrong data: byte 200002 of a message", self.report())

    def test_a_silent_node_is_blamed_and_its_neighbours_are_not(self):
        self.environment["TRUNKLINE_LINKS"] = "ud"
        failing = self.with_one_bad_node("ud_loss=1", "--only", "exchanges", "--timeout", "3")
        self.assertEqual(list(failing), ["127.0.0.3"])
        self.assertIn("exchange over ud with rank", failing["127.0.0.3"])


if __name__ == "__main__":
    unittest.main()

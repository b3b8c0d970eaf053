"""Runs this folder's MPI programs under `trunkline mpirun`. CMakeLists.txt sets the TEST_* paths."""
import os
import re
import subprocess
import tempfile
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import evidence
from job import CONFINEMENT, Launcher, watch

HERE = Path(__file__).resolve().parent
PROGRAMS = Path(os.environ["TEST_PROGRAMS"])
TRUNKLINE = os.environ["TEST_TRUNKLINE"]
CHECKS = str(PROGRAMS / "mpi_checks")
BUFFERING = str(PROGRAMS / "buffering")
SECONDS_ALLOWED = 180
# Debian's mpi4py belongs to Debian's Python, which need not be the first on PATH.
SYSTEM_PYTHON = "/usr/bin/python3"

ONE_NODE = []
TWO_NODES = ["--soft-nodes", "2"]
TWO_NODES_BTL = [*TWO_NODES, "--btl"]


def links(options):
    return "shm,xrc" if "--soft-nodes" in options else "shm"


def survivors_spoke(output):
    """Each gave its result, and a line that names the dead rank."""
    named = re.findall(r"^trunkline: .*, rank (\d): .*rank 3 .* died", output, re.MULTILINE)
    return output.count("the survivors had") == 3 and set(named) == {"0", "1", "2"}


class Jobs(unittest.TestCase):
    spawns = False

    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="mpi-")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def start(self, options, command, ranks=4, **environment):
        with mock.patch.dict(os.environ, {"TRUNKLINE_LINKS": links(options)} | environment):
            launcher = Launcher([TRUNKLINE, "mpirun", *options], spawns=self.spawns)
            outcome = launcher.run(ranks, [str(word) for word in command], self.folder, SECONDS_ALLOWED)
        self.assertIsNotNone(outcome.status, f"timed out:\n{outcome.output}")
        return outcome

    def run_until(self, has_spoken, options, words, linger=0, **environment):
        """For a job that does not end by itself. It gets `linger` more seconds. Returns its output."""
        log = self.folder / "log"
        environment = CONFINEMENT | os.environ | {"TRUNKLINE_LINKS": links(options)} | environment
        with log.open("w") as sink:
            job = subprocess.Popen([TRUNKLINE, "mpirun", *options, *words], env=environment,
                                   stdin=subprocess.DEVNULL, stdout=sink, stderr=sink, start_new_session=True)
        deadline = time.monotonic() + SECONDS_ALLOWED
        while job.poll() is None and time.monotonic() < deadline and not has_spoken(log.read_text()):
            time.sleep(0.1)
        watch(job, timeout=linger)
        return log.read_text()

    def succeed(self, options, command, ranks=4, **environment):
        """The job must end well, with its traffic on the link that its nodes call for."""
        outcome = self.start(options, command, ranks, **environment)
        self.assertEqual(outcome.status, 0, outcome.output)
        evidence.check_every_rank_reported(outcome.counters, ranks)
        evidence.check_link(outcome.counters, links(options).split(",")[-1], least_bytes=1)
        return outcome

    def check(self, options, *groups, **environment):
        """Trunkline must not say a word meanwhile."""
        outcome = self.succeed(options, [CHECKS, *groups], **environment)
        # Open MPI 5's launcher sometimes loses a harmless race with its own child, and says so.
        self.assertRegex(re.sub(r".*Warning: setpgid.*\n", "", outcome.output), r"\A(passed \w+\n)+\Z")
        return outcome


class Pml(Jobs):
    def test_shm(self):
        self.check(ONE_NODE, "messages", "truncation", "waits", "freed", "windows", "dynamic")

    def test_xrc(self):
        self.check(TWO_NODES, "messages", "truncation", "waits", "freed", "windows", "dynamic")

    def test_scattered_data_moves_whole(self):
        """Its accesses have more than 100,000 pieces."""
        outcome = self.succeed(TWO_NODES, [CHECKS, "scattered_between_fences"], ranks=2)
        self.assertLess(evidence.total(outcome.counters, "operations", "xrc"), 1000)

    def test_puts_gets_and_flushes_go_on_while_the_target_is_stopped(self):
        for allowed in ("shm,xrc", "shm,rc", "shm,xrc,rc,ud"):
            with self.subTest(allowed):
                outcome = self.start(TWO_NODES, [PROGRAMS / "stopped_target"], ranks=2,
                                     TRUNKLINE_LINKS=allowed)
                self.assertEqual(outcome.status, 0, outcome.output)
                self.assertIn("the stopped target has the data", outcome.output)

    def test_a_table_of_regions_is_not_read_again_and_again(self):
        """Whole copies would come to about 3 MB."""
        outcome = self.succeed(ONE_NODE, [CHECKS, "attaching_one_by_one"], ranks=2)
        self.assertLess(evidence.total(outcome.counters, "bytes", "shm"), 300_000)

    def test_messages_left_on_a_freed_communicator_give_their_budget_back(self):
        outcome = self.check(ONE_NODE, "left_messages_return_budget", TRUNKLINE_UNEXPECTED_BUDGET="256K")
        self.assertEqual({rank["unexpected_bytes"] for rank in outcome.counters}, {0})

    def test_streams_can_be_cut_anywhere(self):
        outcome = self.start(ONE_NODE, [PROGRAMS / "stream_cuts"], ranks=1)
        self.assertEqual((outcome.status, outcome.output), (0, "every cut was right\n"))


class Btl(Jobs):
    def test_xrc(self):
        self.check(TWO_NODES_BTL, "messages", "empty_receive", "windows", "dynamic")

    def test_osc_rdma_can_still_be_chosen(self):
        options = ["--mca", "osc", "rdma"]
        self.check([*ONE_NODE, *options], "every_atomic")
        self.check([*TWO_NODES, *options], "put_and_get", "shared_counter", "message_beside_busy_window")

    def test_windows_come_only_when_asked_for(self):
        """osc/rdma is left out, since it may use the BTL by itself."""
        def operations(osc):
            options = ["--btl", "--mca", "btl", "^openib,ofi,uct,usnic", "--mca", "osc", osc]
            outcome = self.start(options, [CHECKS, "allocated_window"], ranks=2)
            self.assertEqual((outcome.status, len(outcome.counters)), (0, 2), outcome.output)
            return evidence.total(outcome.counters, "operations", "shm")

        self.assertEqual(operations("^rdma,ucx"), 0)
        self.assertGreater(operations("sm,trunkline"), 0)

    def test_a_window_is_refused_if_one_rank_has_no_endpoint(self):
        script = '[ "$OMPI_COMM_WORLD_RANK" = 0 ] || export TRUNKLINE_QP_BUDGET=many; exec "$@"'
        outcome = self.start(["--btl"], ["sh", "-c", script, "sh", CHECKS, "allocated_window"], ranks=2)
        self.assertNotEqual(outcome.status, 0)
        self.assertIn("some of its ranks lack their endpoint", outcome.output)

    def test_without_a_device_and_without_vader(self):
        self.check(["--btl", "--mca", "btl", "self,trunkline"], "messages", TRUNKLINE_LINKS="auto")

    def test_without_a_network_other_hosts_are_left_to_tcp(self):
        options = [*TWO_NODES_BTL, "--mca", "btl", "self,vader,trunkline,tcp"]
        outcome = self.start(options, [CHECKS, "messages"], TRUNKLINE_LINKS="shm")
        self.assertEqual(outcome.status, 0, outcome.output)
        self.assertNotIn("trunkline", outcome.output)


class Threads(Jobs):
    def test_shm(self):
        self.check(ONE_NODE, "threads", "messages", "waits")

    def test_xrc(self):
        self.check(TWO_NODES, "threads", "windows")

    def test_btl(self):
        self.check(TWO_NODES_BTL, "threads")


class Settings(Jobs):
    def budget(self, options, **environment):
        outcome = self.check(options, "shared_counter", TRUNKLINE_QP_BUDGET="5", **environment)
        return {rank["qp_budget"] for rank in outcome.counters}

    def test_the_parameters_win_over_the_environment(self):
        self.assertEqual(self.budget(TWO_NODES), {5})
        self.assertEqual(self.budget([*TWO_NODES, "--mca", "btl_trunkline_qp_budget", "6"]), {6})
        self.assertEqual(self.budget([*TWO_NODES_BTL, "--mca", "pml_trunkline_qp_budget", "7"]), {7})

    def test_the_file_holds_where_no_parameter_or_variable_is_given(self):
        file = self.folder / "site.conf"
        file.write_text("qp_budget = 3\nincoming_budget = 9\nunexpected_budget = 2M\n")
        outcome = self.check([*TWO_NODES, "--mca", "pml_trunkline_incoming_budget", "8"], "shared_counter",
                             TRUNKLINE_CONFIG=str(file), TRUNKLINE_QP_BUDGET="5")
        self.assertEqual({(rank["qp_budget"], rank["incoming_budget"], rank["unexpected_budget"])
                          for rank in outcome.counters}, {(5, 8, 2 << 20)})

    def test_a_parameter_file_from_env_selects_the_plugins(self):
        (self.folder / ".openmpi").mkdir()
        with (self.folder / ".openmpi/mca-params.conf").open("w") as file:
            subprocess.run([TRUNKLINE, "env", "--mca-params"], stdout=file, check=True)
        with mock.patch.dict(os.environ, HOME=str(self.folder), TRUNKLINE_LINKS="shm"):
            outcome = Launcher(["mpirun"]).run(2, [CHECKS, "shared_counter"], self.folder, SECONDS_ALLOWED)
        self.assertEqual((outcome.status, outcome.output), (0, "passed shared_counter\n"))
        evidence.check_link(outcome.counters, "shm", least_bytes=1)

    def test_a_wrong_value_is_named_once(self):
        outcome = self.start(["--mca", "pml_trunkline_qp_budget", "many"], [CHECKS, "messages"], ranks=1)
        self.assertNotEqual(outcome.status, 0)
        self.assertEqual(outcome.output.count("QP_BUDGET is 'many'"), 1, outcome.output)


class Counters(Jobs):
    def read(self, options, start):
        """Returns rank 0's values by moment and name, their classes, and the numbers of its counter file."""
        outcome = self.succeed(options, [PROGRAMS / "performance_variables", start], ranks=2)
        values, classes, numbers = {}, {}, {}
        for when, name, kind, value in re.findall(r"(?m)^(\w+) trunkline_(\w+) (\w+) (\d+)$", outcome.output):
            values.setdefault(when, {})[name] = int(value)
            classes[name] = kind
        for key, value in outcome.counters[0].items():
            if isinstance(value, dict):
                numbers |= {f"{key}_{link}": count for link, count in value.items()}
            elif isinstance(value, int) and key not in ("format_version", "rank", "job_size"):
                numbers[key] = value
        self.assertEqual(set(classes), set(numbers), outcome.output)
        return values, classes, numbers

    def test_a_tool_that_starts_after_mpi_sees_a_message(self):
        values, classes, _ = self.read(ONE_NODE, "late")
        self.assertEqual([(values[when]["operations_shm"], values[when]["bytes_shm"]) for when in values],
                         [(0, 0), (1, 1 << 20)])
        self.assertEqual(values["before"]["unexpected_budget"], 32 << 20)
        expected = {"bytes_shm": "aggregate", "qp_budget_hits": "counter", "pinned_bytes": "level",
                    "peers_peak": "highwatermark", "qp_budget": "size", "ports": "size"}
        self.assertEqual({name: classes[name] for name in expected}, expected)

    def test_a_tool_that_outlasts_mpi_agrees_with_the_counter_file(self):
        for options in TWO_NODES, TWO_NODES_BTL:
            values, _, numbers = self.read(options, "early")
            self.assertGreater(values["after"]["bytes_xrc"], values["before"]["bytes_xrc"])
            for name in "bytes_xrc", "operations_xrc", "peers_peak", "qp_budget":
                self.assertEqual(values["closed"][name], numbers[name], name)


class BufferingJobs(Jobs):
    default_budget = 32 << 20

    def finish(self, options, how, receivers, growing):
        """Returns the most that any rank kept."""
        outcome = self.succeed(options, [BUFFERING, how], ranks=2)
        self.assertEqual(outcome.output.count("all arrived in order"), receivers, outcome.output)
        self.assertEqual(outcome.output.count("TRUNKLINE_UNEXPECTED_BUDGET"), growing, outcome.output)
        return max(rank["unexpected_bytes_peak"] for rank in outcome.counters)


class Buffering(BufferingJobs):
    def test_both_ranks_send_before_they_receive(self):
        outcome = self.succeed(ONE_NODE, [BUFFERING, "send"], ranks=2)
        self.assertEqual(outcome.output.count("all arrived in order"), 2, outcome.output)
        # The first rank to grow may free the other.
        self.assertIn(outcome.output.count("TRUNKLINE_UNEXPECTED_BUDGET"), (1, 2), outcome.output)

    def test_a_wait_inside_open_mpi(self):
        self.assertGreater(self.finish(ONE_NODE, "dup", receivers=1, growing=1), self.default_budget)


class Waits(BufferingJobs):
    def test_every_blocking_wait_lets_the_budget_grow(self):
        for how in ("recv", "probe", "wait", "barrier", "fence"):
            with self.subTest(how):
                self.assertGreater(self.finish(TWO_NODES, how, receivers=1, growing=1), self.default_budget)

    def test_ob1_buffers_by_itself(self):
        self.finish(TWO_NODES_BTL, "send", receivers=2, growing=0)

    def test_a_polling_receiver_stays_within_its_budget(self):
        kept = self.finish(ONE_NODE, "poll", receivers=1, growing=0)
        self.assertTrue(self.default_budget / 4 < kept <= self.default_budget, kept)

    def test_a_budget_that_was_set_warns_once(self):
        def each_rank_warned(output):
            return output.count("raise TRUNKLINE_UNEXPECTED_BUDGET") >= 2

        output = self.run_until(each_rank_warned, ONE_NODE, ["-n", "2", BUFFERING, "send"], linger=12,
                                TRUNKLINE_UNEXPECTED_BUDGET="32M")
        warned = re.findall(r"rank (\d)\] .*raise TRUNKLINE_UNEXPECTED_BUDGET", output)
        self.assertEqual(sorted(warned), ["0", "1"], output)
        self.assertNotIn("all arrived", output)


class Failures(Jobs):
    def kill_a_rank(self, options):
        """After a rank's death on another node, mpirun stays although all ranks have ended."""
        words = ["--enable-recovery", "-n", "4", PROGRAMS / "killed_rank"]
        output = self.run_until(survivors_spoke, options, words)
        self.assertEqual(output.count("the survivors had 6 errors"), 3, output)
        self.assertTrue(survivors_spoke(output), output)

    def test_killed_rank_shm(self):
        self.kill_a_rank(ONE_NODE)

    def test_killed_rank_xrc(self):
        self.kill_a_rank(TWO_NODES)

    def test_a_misspelt_check_is_not_passed_over(self):
        outcome = self.start(ONE_NODE, [CHECKS, "wildcards", "wildcart"], ranks=2)
        self.assertNotEqual(outcome.status, 0)
        self.assertIn("is_known", outcome.output)

    def test_a_peer_without_a_link_is_named(self):
        outcome = self.start(TWO_NODES, [CHECKS, "messages"], ranks=2, TRUNKLINE_LINKS="shm")
        self.assertNotEqual(outcome.status, 0)
        self.assertRegex(outcome.output, r"trunkline: .*, rank [01]: .*rank [01]")


class Spawning(Jobs):
    spawns = True

    def require_sound_launcher(self, options):
        if options != ONE_NODE and os.environ["TEST_SERIES"] != "4.1":
            self.skipTest("Open MPI 5's daemons may crash in a spawn across hosts, on its own transports too")

    def meet(self, options, command, ranks, in_all, **environment):
        """Returns the output. The processes of all jobs must have used the link that their nodes call for."""
        self.require_sound_launcher(options)
        outcome = self.start(options, command, ranks, **environment)
        self.assertEqual((outcome.status, len(outcome.counters)), (0, in_all), outcome.output)
        link = environment.get("TRUNKLINE_LINKS", links(options)).split(",")[-1]
        evidence.check_link(outcome.counters, link, least_bytes=1)
        return outcome.output

    def check_two_jobs(self, options):
        windows = ["put_and_get", "every_atomic", "post_and_start", "exclusive_locks", "dynamic_windows"]
        output = self.meet(options, [CHECKS, "spawned", "messages", "freed", *windows], 2, in_all=4)
        self.assertRegex(output, r"\A(passed \w+\n)+\Z")
        output = self.meet(options, [PROGRAMS / "spawner"], 2, in_all=4)
        self.assertEqual(output, "the children came and went\n" * 2)

    def test_shm(self):
        self.check_two_jobs(ONE_NODE)

    def test_xrc(self):
        self.check_two_jobs(TWO_NODES)

    def test_a_job_on_one_host_reaches_its_children_on_another_by_tcp(self):
        """The allocation has two nodes of one slot, so a child lands on the second."""
        options = [*TWO_NODES, "-N", "1"]
        output = self.meet(options, [PROGRAMS / "spawner"], 1, in_all=3, TRUNKLINE_LINKS="shm,tcp")
        self.assertEqual(output, "the children came and went\n")

    def test_an_allocation_of_one_host_opens_no_port(self):
        outcome = self.start(ONE_NODE, [PROGRAMS / "spawner"], ranks=1, TRUNKLINE_LINKS="shm,tcp")
        self.assertEqual([rank["tcp_budget"] for rank in outcome.counters], [0] * 3, outcome.output)

    def test_the_btl_leaves_other_jobs_to_tcp(self):
        options = ["--btl", "--mca", "btl", "self,vader,trunkline,tcp"]
        outcome = self.start(options, [CHECKS, "spawned", "send_modes"], ranks=1)
        self.assertEqual((outcome.status, outcome.output), (0, "passed send_modes\n"))

    def test_an_empty_key_keeps_children_out(self):
        outcome = self.start(ONE_NODE, [PROGRAMS / "spawner"], ranks=1, TRUNKLINE_JOIN_KEY="")
        self.assertNotEqual(outcome.status, 0)
        self.assertRegex(outcome.output, "cannot reach rank . of another job.*TRUNKLINE_JOIN_KEY")


class Sessions(Jobs):
    """Open MPI 5 only."""

    def test_without_mpi_init(self):
        for options in ONE_NODE, TWO_NODES:
            outcome = self.succeed(options, [PROGRAMS / "sessions"])
            self.assertEqual(outcome.output, "the communicators kept apart\n" * 4)

    def test_messages_and_windows(self):
        self.check(TWO_NODES, "from_group", "messages", "freed", "put_and_get")


class Connecting(Jobs):
    """Jobs of two mpiruns. Open MPI 4.1 only."""

    def start_name_server(self):
        address = self.folder / "address"
        server = subprocess.Popen(["ompi-server", "--no-daemonize", "--report-uri", address],
                                  env=CONFINEMENT | os.environ, stdin=subprocess.DEVNULL,
                                  start_new_session=True)
        self.addCleanup(watch, server, timeout=0)
        deadline = time.monotonic() + SECONDS_ALLOWED
        while not (address.exists() and address.read_text().endswith("\n")):
            self.assertIsNone(server.poll(), "ompi-server has ended")
            self.assertLess(time.monotonic(), deadline, "ompi-server did not start")
            time.sleep(0.05)
        return ["--ompi-server", f"file:{address}"]

    def meet(self, options, port):
        launcher = Launcher([TRUNKLINE, "mpirun", *options])

        def run(side):
            return launcher.run(1, [str(PROGRAMS / "connector"), side, port], self.folder, SECONDS_ALLOWED)

        with ThreadPoolExecutor(2) as jobs:
            return list(jobs.map(run, ["accept", "connect"]))

    def test_jobs_meet_only_if_they_have_one_key(self):
        server = self.start_name_server()
        for refused in self.meet(server, "first-port"):
            self.assertNotIn(refused.status, (0, None), refused.output)
            self.assertRegex(refused.output, "cannot reach rank 0 of another job.*TRUNKLINE_JOIN_KEY")
        with mock.patch.dict(os.environ, TRUNKLINE_JOIN_KEY=str(self.folder)):
            outcomes = self.meet(server, "second-port")
        self.assertEqual([(each.status, each.output) for each in outcomes],
                         [(0, "the client sent 42\n"), (0, "")])
        evidence.check_link(outcomes[1].counters, "shm", least_bytes=1)


class Devices(Jobs):
    """Open MPI 5 only."""

    options = [*TWO_NODES, "--mca", "accelerator", "mock"]
    mock_path = {"OMPI_MCA_mca_base_component_path": f"{PROGRAMS}:SYSTEM_DEFAULT"}

    def test_messages_are_staged(self):
        outcome = self.succeed(self.options, [PROGRAMS / "device_buffers"], 2, **self.mock_path)
        self.assertEqual(outcome.output.count("device buffers were staged"), 2, outcome.output)

    def test_puts_are_staged(self):
        outcome = self.succeed(self.options, [PROGRAMS / "device_buffers", "put"], 2, **self.mock_path)
        self.assertEqual(outcome.output.count("device buffers were staged"), 2, outcome.output)

    def test_windows_are_refused(self):
        outcome = self.start(self.options, [PROGRAMS / "device_buffers", "window"], 2, **self.mock_path)
        self.assertNotEqual(outcome.status, 0)
        self.assertIn("cannot use a GPU's memory", outcome.output)


class Languages(Jobs):
    def ring(self, command):
        self.assertEqual(self.succeed(TWO_NODES, command).output, "the ring is right\n" * 4)

    def test_fortran(self):
        subprocess.run(["mpifort", HERE / "ring.f90", "-o", "ring"], cwd=self.folder, check=True)
        self.ring([self.folder / "ring"])

    def test_mpi4py(self):
        self.ring([SYSTEM_PYTHON, HERE / "ring.py"])

    def test_mpi4py_spawns_workers(self):
        self.spawns = True
        outcome = self.start(ONE_NODE, [SYSTEM_PYTHON, "-B", HERE / "pool.py"], ranks=1)
        self.assertEqual((outcome.status, outcome.output), (0, "the workers were right\n"))
        evidence.check_link(outcome.counters, "shm", least_bytes=1 << 20)


if __name__ == "__main__":
    unittest.main()

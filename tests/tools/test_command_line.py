"""What `trunkline mpirun` and `env` hand to a launcher, seen by a stand-in for mpirun.

The command runs from a copy in an awkwardly named prefix, which shows that it is relocatable.
"""
import json
import shutil
import subprocess
import sys
import unittest

from launching import BUILD, PRIVATE, TRUNKLINE, CommandTest

RECORDER = f"""#!{sys.executable}
import json, os, sys
print(json.dumps([sys.argv[1:], dict(os.environ)]))
"""


class CommandLineTest(CommandTest):
    def setUp(self):
        super().setUp()
        prefix = self.folder / "it's moved"
        self.program = prefix / TRUNKLINE.relative_to(BUILD)
        self.plugins = prefix / PRIVATE.relative_to(BUILD) / "openmpi"
        self.program.parent.mkdir(parents=True)
        self.plugins.mkdir(parents=True)
        shutil.copy(TRUNKLINE, self.program)
        for plugin in ("pml", "btl"):
            (self.plugins / f"mca_{plugin}_trunkline.so").touch()
        (self.folder / "mpirun").write_text(RECORDER)
        (self.folder / "mpirun").chmod(0o755)
        self.environment["PATH"] = str(self.folder)
        # No endpoint is made here, and mpirun would be told to forward them.
        del self.environment["TRUNKLINE_CONFIG"], self.environment["TRUNKLINE_TCP_INTERFACES"]

    def launch(self, line, **variables):
        arguments, environment = json.loads(self.trunkline("mpirun", *line.split(), **variables).stdout)
        return " ".join(arguments), environment

    def test_mpiexec_selects_the_provider_and_gives_each_job_a_key(self):
        (self.folder / "mpiexec").symlink_to("mpirun")
        self.assert_refused("mpiexec a.out", 1, "libtrunkline-fi.so is missing")
        providers = self.plugins.parents[1] / "libfabric"
        providers.mkdir()
        (providers / "libtrunkline-fi.so").touch()
        (arguments, first), (_, second), (_, chosen) = (
            json.loads(self.trunkline("mpiexec", "-n", "2", "a.out", **variables).stdout)
            for variables in ({}, {}, {"TRUNKLINE_JOIN_KEY": "mine", "FI_PROVIDER_PATH": "/others"}))
        self.assertEqual(arguments, ["-n", "2", "a.out"])
        self.assertEqual([first["FI_PROVIDER"], first["MPIR_CVAR_CH4_NETMOD"]], ["trunkline", "ofi"])
        self.assertNotEqual(first["TRUNKLINE_JOIN_KEY"], second["TRUNKLINE_JOIN_KEY"])
        self.assertEqual(chosen["TRUNKLINE_JOIN_KEY"], "mine")
        self.assertEqual(chosen["FI_PROVIDER_PATH"], f"{providers}:/others")

    def test_mpiexec_deals_the_ranks_that_its_own_options_name(self):
        private = self.plugins.parent
        (private.parent / "libfabric").mkdir()
        (private.parent / "libfabric/libtrunkline-fi.so").touch()
        (private / "soft-node-agent").touch()
        (private / "softdev-run").write_text('#!/bin/sh\nexec /bin/cat "$HYDRA_HOST_FILE"\n')
        (private / "softdev-run").chmod(0o755)
        for line, slots in (("-n 5 a.out", [3, 2]), ("--np=4 a.out", [2, 2]), ("a.out -n 9", [1, 1]),
                            ("-l a.out -n many", [1, 1]),
                            ("-wdir . -l -genv A 1 -env B=2 -n 3 a.out", [2, 1])):
            hosts = self.trunkline("mpiexec", "--soft-nodes", "2", *line.split()).stdout
            self.assertEqual([int(host.split(":")[1]) for host in hosts.split()], slots, line)
        for count in ("two", "4x", "-1"):
            self.assert_refused(f"mpiexec --soft-nodes 2 -n {count} a.out", 1, f"ranks, not '{count}'")

    def test_every_command_has_help(self):
        overview = self.trunkline("--help").stdout
        commands = [line.split()[0] for line in overview.splitlines() if line.startswith("  ")]
        self.assertLessEqual({"mpirun", "env", "softdev"}, set(commands))
        for command in commands:
            self.assertIn(f"Usage: trunkline {command}", self.trunkline(command, "--help").stdout)

    def test_mistakes_get_one_line(self):
        self.assert_refused("mpirn", 2, "'mpirn'")
        self.assert_refused("env --pml", 2, "--pml")
        self.assert_refused("softdev --", 2, "COMMAND is required")
        self.assert_refused("mpirun --btl", 2, "MPIRUN-ARGS is required")
        for count in ("0", "-1", "many", "1025", ""):
            self.assert_refused(f"mpirun --soft-nodes {count} -n 2 a.out", 2, "--soft-nodes")
        self.assert_refused("mpirun -n 2 --soft-nodes 2 a.out", 1, "must come before")

    def test_missing_parts_are_named(self):
        self.assert_refused("softdev -- true", 1, "softdev-run is missing")
        (self.folder / "mpirun").unlink()
        self.assert_refused("mpirun a.out", 1, "cannot run mpirun")
        shutil.rmtree(self.plugins)
        self.assert_refused("mpirun a.out", 1, "mca_pml_trunkline.so is missing")
        self.assert_refused("env --btl", 1, "mca_btl_trunkline.so is missing")

    def test_a_plain_run_only_selects_the_plugins(self):
        line = "-host a,b -n 2 --bind-to core --mca btl self a.out --btl --help -n x"
        arguments, environment = self.launch(line, OMPI_MCA_pml="ucx")
        self.assertEqual(arguments, line)
        added = {name: value for name, value in environment.items()
                 if name not in self.environment and name != "LC_CTYPE"}
        # Only a build for Open MPI 5 sets this.
        self.assertIn(added.pop("PMIX_MCA_mca_base_component_path", None), (None, "/proc/self/task"))
        self.assertEqual(added, {
            "OMPI_MCA_mca_base_component_path": f"{self.plugins}:SYSTEM_DEFAULT:USER_DEFAULT",
            "OMPI_MCA_pml": "trunkline",
            "OMPI_MCA_btl": "self,trunkline",
            "OMPI_MCA_osc": "^ucx",
            "OMPI_MCA_osc_rdma_btls": "trunkline",
            "OMPI_MCA_coll_hcoll_enable": "0",
            "OMPI_MCA_coll_ucc_enable": "0",
        })

    def test_collectives_that_bypass_the_pml_are_off_unless_chosen(self):
        def enabled(**variables):
            environment = self.launch("a.out", **variables)[1]
            self.assertEqual(environment.get("OMPI_MCA_coll"), variables.get("OMPI_MCA_coll"))
            return [environment.get(f"OMPI_MCA_coll_{name}_enable") for name in ("hcoll", "ucc")]

        self.assertEqual(enabled(OMPI_MCA_coll_ucc_enable="1"), ["0", "1"])
        self.assertEqual(enabled(OMPI_MCA_coll="basic,hcoll,libnbc"), [None, "0"])
        self.assertEqual(enabled(OMPI_MCA_coll="^han,hcoll"), ["0", "0"])

    def test_btl_selects_ob1(self):
        arguments, environment = self.launch("--btl -n 2 a.out")
        self.assertEqual(arguments, "-n 2 a.out")
        self.assertEqual(environment["OMPI_MCA_pml"], "ob1")
        self.assertEqual(environment["OMPI_MCA_btl"], "self,vader,trunkline")

    def test_a_btl_that_was_not_built_is_not_named(self):
        (self.plugins / "mca_btl_trunkline.so").unlink()
        self.assertEqual(self.launch("a.out")[1]["OMPI_MCA_btl"], "self,vader")

    def test_component_paths_merge(self):
        _, environment = self.launch("a.out", OMPI_MCA_mca_base_component_path="/site")
        self.assertEqual(environment["OMPI_MCA_mca_base_component_path"], f"{self.plugins}:/site")
        arguments, _ = self.launch("--mca mca_base_component_path /own a.out")
        self.assertEqual(arguments, f"--mca mca_base_component_path {self.plugins}:/own a.out")

    def test_settings_reach_every_program_unless_it_has_its_own(self):
        arguments, _ = self.launch("-n 1 a : -x TRUNKLINE_LOG=info -n 1 b : c -x TRUNKLINE_LOG",
                                   TRUNKLINE_LOG="debug")
        self.assertEqual(arguments, "-x TRUNKLINE_LOG -n 1 a : -x TRUNKLINE_LOG=info -n 1 b : "
                                    "-x TRUNKLINE_LOG c -x TRUNKLINE_LOG")

    def test_settings_join_an_environment_list(self):
        arguments, _ = self.launch("--mca mca_base_env_list A=1 a.out", TRUNKLINE_LOG="debug")
        self.assertEqual(arguments, "--mca mca_base_env_list TRUNKLINE_LOG;A=1 a.out")
        arguments, environment = self.launch("a.out", TRUNKLINE_LOG="debug", OMPI_MCA_mca_base_env_list="A",
                                             OMPI_MCA_mca_base_env_list_delimiter=",")
        self.assertEqual((arguments, environment["OMPI_MCA_mca_base_env_list"]), ("a.out", "TRUNKLINE_LOG,A"))

    def test_env_sets_what_mpirun_does_however_often_it_is_evaluated(self):
        for option in ("", "--btl"):
            script = f'eval "$("$0" env {option})"; eval "$("$0" env {option})"; mpirun'
            printed = subprocess.check_output(["/bin/sh", "-c", script, self.program], env=self.environment)
            expected = self.launch(f"{option} a.out")[1]
            for name in (name for name in expected if name.startswith("OMPI_")):
                self.assertEqual(json.loads(printed)[1][name], expected[name])


if __name__ == "__main__":
    unittest.main()

"""Every command in awkward surroundings: unusable streams, a limit on files, odd numbers and odd files."""
import json
import os
import subprocess
import unittest

from launching import CommandTest

PLAN = "plan --nodes 2 --ranks-per-node 2"
DEEP = "[" * 200_000 + "]" * 200_000


class SurroundingsTest(CommandTest):
    def shell(self, line):
        return subprocess.run(["/bin/sh", "-c", line.replace("trunkline", 'exec "$0"'), self.program],
                              env=self.environment, cwd=self.folder, stdin=subprocess.DEVNULL, text=True,
                              capture_output=True, timeout=20)

    def test_an_unusable_standard_error_changes_no_status(self):
        self.environment["TRUNKLINE_LINKS"] = "shm"
        for redirection in "2>/dev/full", "2>&-":
            for arguments, status in (("", 2), ("mpirn", 2), ("plan --bad", 2), ("stats missing", 1),
                                      ("copy --generate 1k --discard --progress", 0)):
                with self.subTest(arguments=arguments, redirection=redirection):
                    self.assertEqual(self.shell(f"trunkline {arguments} {redirection}").returncode, status)

    def test_an_unusable_standard_output_is_a_failure(self):
        for line in (f"trunkline {PLAN} >/dev/full", f"trunkline {PLAN} >&-", "trunkline --version >&-",
                     f"ulimit -f 0; trunkline {PLAN} >file"):
            with self.subTest(line):
                self.assertEqual(self.shell(line).returncode, 1)

    def test_a_closed_stream_is_not_copied(self):
        self.environment["TRUNKLINE_LINKS"] = "shm"
        for line, message in (("copy - X <&-", "cannot read standard input"),
                              ("copy --generate 1k - >&-", "cannot write standard output")):
            with self.subTest(line):
                result = self.shell(f"trunkline {line}")
                self.assertEqual(result.returncode, 1)
                self.assertIn(message, result.stderr)

    def test_a_limit_on_file_size_is_named(self):
        for arguments in "softdev -- true", "perf latency --link shm":
            with self.subTest(arguments):
                result = self.shell(f"ulimit -f 1024; trunkline {arguments}")
                self.assertIn(result.returncode, range(1, 128))
                self.assertIn("ulimit -f", result.stderr)

    def test_numbers_are_decimal_and_in_one_piece(self):
        def plan(nodes):
            return self.trunkline("plan", "--json", "--ranks-per-node", "2", "--nodes", nodes).stdout

        self.assertEqual(plan("010"), plan("10"))
        copied = self.trunkline("copy", "--generate", "010", "--discard", "--link", "shm").stderr
        self.assertIn("sent 10 bytes", copied)
        for arguments, status in (("plan --ranks-per-node 2 --nodes", 2), (f"{PLAN} --qp-budget", 1),
                                  (f"{PLAN} --size", 1), ("copy --discard --generate", 2)):
            with self.subTest(arguments):
                self.assertIn("1 0", self.trunkline(*arguments.split(), "1 0", status=status).stderr)

    def test_files_that_would_block_or_overwhelm_a_reader_are_refused(self):
        (self.folder / "in").mkdir()
        nested = '{"points": %s, "format_version": 1, "format": "trunkline-study"}' % DEEP
        for name, arguments in (("study.json", "study --report-only --out in"), ("rank-0.json", "stats in")):
            path = self.folder / "in" / name
            for make, message in ((os.mkfifo, "not a regular file"),
                                  (lambda path: path.symlink_to("/dev/zero"), "not a regular file"),
                                  (lambda path: path.touch() or os.truncate(path, 1 << 30), "of at most"),
                                  (lambda path: path.write_text(nested), "nested more than 32 deep"),
                                  (lambda path: path.write_text(json.dumps(['"' + "[" * 99])), "damaged")):
                make(path)
                with self.subTest(name=name, message=message):
                    result = self.shell(f"trunkline {arguments}")
                    self.assertEqual(result.returncode, 1)
                    self.assertIn(message, result.stderr)
                    self.assertEqual("nested" in result.stderr, "nested" in message)
                path.unlink()


if __name__ == "__main__":
    unittest.main()

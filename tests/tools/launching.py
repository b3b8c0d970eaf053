"""What the tests of the trunkline command share. ctest passes the build's paths in the environment."""
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

BUILD = Path(os.environ["TEST_BUILD_DIR"])
TRUNKLINE = Path(os.environ["TEST_TRUNKLINE"])
PRIVATE = Path(os.environ["TEST_PRIVATE_DIR"])

ENVIRONMENT = {
    name: value for name, value in os.environ.items() if not name.startswith(("OMPI_", "TRUNKLINE_"))
} | {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
}


class CommandTest(unittest.TestCase):
    """Runs the command in a folder of its own."""

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name).resolve()
        self.program = TRUNKLINE
        self.environment = dict(ENVIRONMENT)

    def trunkline(self, *arguments, status=0, **variables):
        result = subprocess.run([self.program, *arguments], env=self.environment | variables, text=True,
                                cwd=self.folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=240)
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result

    def assert_refused(self, arguments, status, message):
        errors = self.trunkline(*arguments.split(), status=status).stderr
        self.assertIn(message, errors)
        self.assertEqual(len(errors.splitlines()), 1, errors)

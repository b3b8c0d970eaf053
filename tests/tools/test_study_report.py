"""A study's report, as a real browser draws it."""
import shutil
import subprocess
import sys
import unittest

from launching import CommandTest
from test_study import HOSTILE, ONE_POINT

SKIPPED = 77


class ReportTest(CommandTest):
    def test_plots_are_drawn_and_names_stay_text(self):
        self.trunkline(*ONE_POINT.split(), "--label", HOSTILE, SOFTDEV_HOST=HOSTILE)
        # Without a network, the page can only be what its one file holds.
        browser = ["unshare", "--map-root-user", "--net", "chromium", "--headless", "--no-sandbox",
                   f"--user-data-dir={self.folder}/browser", "--dump-dom", "out/study.html"]
        page = subprocess.run(browser, cwd=self.folder, capture_output=True, text=True, timeout=240,
                              check=True).stdout
        drawn = page[page.index("<h2"):]
        self.assertIn("<title>Trunkline scalability study</title>", page)
        self.assertRegex(drawn, r"<canvas[^>]* width=")
        self.assertRegex(drawn, r">[\d.]+ KiB to [\d.]+ [KM]iB</td>")
        self.assertEqual(drawn.count("&lt;img"), 2)
        self.assertNotIn("<img", drawn)


if __name__ == "__main__":
    if not shutil.which("chromium"):
        print("skipped: Chromium is not installed")
        sys.exit(SKIPPED)
    unittest.main()

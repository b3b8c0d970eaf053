"""The commands open the counter files and the study that each release wrote, and keep their meaning."""
import csv
import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

RELEASES = sorted((Path(__file__).resolve().parent / "releases").iterdir())


class FilesTest(unittest.TestCase):
    def trunkline(self, *arguments):
        result = subprocess.run([os.environ["TEST_SUBJECT"], *arguments], text=True, capture_output=True)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def test_stats_adds_up_the_counter_files(self):
        for release in RELEASES:
            with self.subTest(release.name):
                ranks = [json.loads(file.read_text()) for file in (release / "counters").iterdir()]
                operations = sum(rank["operations"]["xrc"] for rank in ranks)
                printed = self.trunkline("stats", release / "counters")
                self.assertIn("Ranks: 2. Nodes: 2.", printed)
                self.assertRegex(printed, rf"\nxrc +{operations} +40.0 MiB +100.0%")

    def test_study_reports_the_points_as_measured(self):
        for release in RELEASES:
            with self.subTest(release.name), tempfile.TemporaryDirectory() as folder:
                shutil.copy(release / "study.json", folder)
                self.trunkline("study", "--out", folder, "--report-only")
                rows = list(csv.DictReader(Path(folder, "study.csv").read_text().splitlines()))
                points = json.loads((release / "study.json").read_text())["points"]
                self.assertEqual(len(rows), len(points))
                for row, point in zip(rows, points):
                    for part in ("job", "measured"):
                        for key, value in point[part].items():
                            self.assertEqual(row[f"{part}.{key}"], json.dumps(value).strip('"'), key)


if __name__ == "__main__":
    unittest.main()

"""Includes run one way, down the layers, and the manual's links lead somewhere."""
import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ROWS = [["os"], ["core"], ["verbs", "shm"], ["srq"], ["xrc"], ["api"],
        ["mpi-shim", "tools", "bench", "examples"]]
HEIGHT = {folder: height for height, row in enumerate(ROWS) for folder in row}
PUBLIC_API_ONLY = {"mpi-shim", "examples"}
SUFFIXES = (".c", ".h", ".cpp", ".hpp")
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([\w.-]+)/', re.MULTILINE)


def may_include(folder, first_part):
    other = "api" if first_part == "trunkline" else first_part
    if other == "..":
        return False
    if other == folder or other not in {*HEIGHT, "softdev", "tests"}:
        return True
    if other == "softdev":  # its control header, for programs that make pretend hosts
        return folder in ("tools", "bench")
    if "softdev" in (folder, other) or other == "tests":
        return False
    if folder in PUBLIC_API_ONLY:
        return first_part == "trunkline"
    return HEIGHT[other] < HEIGHT[folder]


class TreeTest(unittest.TestCase):
    def test_the_rule_itself(self):
        for folder, other in [("core", "shm"), ("shm", "verbs"), ("softdev", "os"), ("srq", "softdev"),
                              ("mpi-shim", "core"), ("core", "trunkline"), ("os", "..")]:
            self.assertFalse(may_include(folder, other), (folder, other))

    def test_includes_run_down_the_layers(self):
        for folder in [*HEIGHT, "softdev"]:
            sources = [path for path in (ROOT / folder).rglob("*") if path.suffix in SUFFIXES]
            self.assertTrue(sources, folder)
            for source in sources:
                included = INCLUDE.findall(source.read_text())
                wrong = [part for part in included if not may_include(folder, part)]
                self.assertEqual(wrong, [], source.relative_to(ROOT))

    def test_links_in_the_manual_lead_to_files(self):
        for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
            for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text()):
                self.assertTrue((page.parent / target).exists(), f"{page.name}: {target}")

    def test_code_in_the_manual_comes_from_the_examples(self):
        examples = " ".join(" ".join(path.read_text().split()) for path in (ROOT / "examples").glob("*.c*"))
        for page in (ROOT / "README.md", ROOT / "docs" / "api.md"):
            for code in re.findall(r"```(?:c|cpp)\n(.*?)```", page.read_text(), re.DOTALL):
                self.assertIn(" ".join(code.split()), examples, page.name)


if __name__ == "__main__":
    unittest.main()

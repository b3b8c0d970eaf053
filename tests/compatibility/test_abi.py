"""The library's binary interface holds every release's, and the comparison notices when it does not."""
import copy
import os
import subprocess
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

HERE = Path(__file__).resolve().parent
RELEASES = sorted(HERE.glob("releases/*/libtrunkline.abi"))


def struct(description, name):
    return description.find(f".//class-decl[@name='{name}']")


def cut_options(description, bits):
    """tl_options alone may grow. A suppression for that would hide its other changes too."""
    options = struct(description, "tl_options")
    for member in options.findall("data-member"):
        if int(member.get("layout-offset-in-bits")) >= bits:
            options.remove(member)
    options.set("size-in-bits", str(min(bits, int(options.get("size-in-bits")))))


def append_member(record):
    member = copy.deepcopy(record.find("data-member"))
    member.find("var-decl").set("name", "added")
    member.set("layout-offset-in-bits", record.get("size-in-bits"))
    record.append(member)
    record.set("size-in-bits", str(int(record.get("size-in-bits")) + 64))


def swap_members(record, *names):
    first, second = (record.find(f".//var-decl[@name='{name}']") for name in names)
    first.attrib, second.attrib = dict(second.attrib), dict(first.attrib)


def remove_function(description, name):
    for parent in description.iter():
        for child in parent.findall(f"*[@name='{name}']"):
            parent.remove(child)


def breaks(old, new):
    """What abidiff has against `new` as the successor of `old`, or nothing."""
    new = copy.deepcopy(new)
    cut_options(new, int(struct(old, "tl_options").get("size-in-bits")))
    with tempfile.TemporaryDirectory() as folder:
        for name, description in (("old", old), ("new", new)):
            # libabigail knows its format by the first characters, quotes included.
            text = ElementTree.tostring(description, encoding="unicode").replace('"', "'")
            Path(folder, name).write_text(text)
        result = subprocess.run(["abidiff", "--no-default-suppression", "--no-added-syms", "old", "new"],
                                cwd=folder, text=True, capture_output=True)
    return f"status {result.returncode}\n{result.stdout}{result.stderr}" if result.returncode != 0 else ""


class AbiTest(unittest.TestCase):
    def setUp(self):
        command = [HERE / "describe_abi", os.environ["TEST_SUBJECT"], HERE.parents[1] / "api/include"]
        self.present = ElementTree.fromstring(subprocess.check_output(command))
        self.changed = copy.deepcopy(self.present)

    def test_every_release_is_kept(self):
        self.assertTrue(RELEASES)
        for release in RELEASES:
            if report := breaks(ElementTree.parse(release).getroot(), self.present):
                self.fail(f"against {release.parent.name}: {report}")

    def test_every_function_has_its_types_described(self):
        exported = {symbol.get("name") for symbol in self.present.iterfind("elf-function-symbols/*")}
        described = {function.get("name") for function in self.present.iter("function-decl")}
        self.assertEqual(exported - described, set())

    def test_a_new_option_passes(self):
        append_member(struct(self.changed, "tl_options"))
        self.assertFalse(breaks(self.present, self.changed))

    def test_a_new_function_passes_and_a_lost_one_fails(self):
        remove_function(self.changed, "tl_flush")
        self.assertFalse(breaks(self.changed, self.present))
        self.assertIn("tl_flush", breaks(self.present, self.changed))

    def test_a_longer_completion_fails(self):
        append_member(struct(self.changed, "tl_completion"))
        self.assertIn("tl_completion", breaks(self.present, self.changed))

    def test_swapped_options_fail(self):
        swap_members(struct(self.changed, "tl_options"), "struct_size", "flags")
        self.assertIn("tl_options", breaks(self.present, self.changed))


if __name__ == "__main__":
    unittest.main()

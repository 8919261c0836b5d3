"""The Python code of the README and the manual runs, a page at a time, from top to bottom."""

import contextlib
import io
import json
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

import nngrad

ROOT = Path(__file__).parents[2]


def write_what_the_pages_read():
    rows = "".join(f"{area},{3 * area}\n" for area in range(20, 60))
    for name in "houses.csv", "new-houses.csv":
        Path(name).write_text("area,price\n" + rows)
    Path("chats.jsonl").write_text(f"{json.dumps({'prompt': 'a?', 'completion': 'b'})}\n" * 4)
    program = Path(nngrad.__file__).parents[2] / "tests/tiny-model"
    subprocess.run([program, "llama", Path("SmolLM2-135M-Instruct").absolute()], check=True)


class Manual(unittest.TestCase):
    def run_page(self, page):
        blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
        blocks = [block for block in blocks if "nngrad.torch" not in block]
        self.assertTrue(blocks)
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            write_what_the_pages_read()
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec("\n".join(blocks), {"__name__": page})
        return printed.getvalue()

    def test_the_readmes_example_learns(self):
        self.assertLess(float(self.run_page("README.md").split()[-1]), 0.1)

    def test_the_pages(self):
        for page in "docs/python.md", "docs/host-ops.md":
            with self.subTest(page):
                self.run_page(page)


if __name__ == "__main__":
    unittest.main()

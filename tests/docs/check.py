#!/usr/bin/env python3
"""The manual's links lead somewhere, its names exist, and its C code compiles.

A ```c block passes if its lines are an excerpt of one source file, which the build compiles; a
line with "..." skips ahead. Otherwise it must compile against the public headers: by itself, or as
the body of a function that has the names in CONTEXT.
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
INCLUDE = ROOT / "core" / "include"
CONTEXT = """
nn_context *nn; nn_layer *model, *layer; nn_optimizer *optimizer, *adam;
nn_tensor x, y, loss; float *pixels; int32_t *labels; const char *path;
"""


def squeezed(code):
    return "".join(re.sub(r"//.*", "", code).split())


def is_excerpt(block, source):
    position = 0
    for piece in re.split(r"^\s*(?://\s*)?\.\.\..*$", block, flags=re.M):
        position = source.find(squeezed(piece), position)
        if position < 0:
            return False
    return True


def compiler_complaint(block):
    headers = ["math.h", "stdio.h", "stdlib.h", "string.h"]
    headers += [str(path.relative_to(INCLUDE)) for path in INCLUDE.rglob("*.h")]
    headers.remove("nngrad/mpi.h")  # it needs MPI, so code that uses it must be an excerpt
    prelude = "".join(f"#include <{header}>\n" for header in headers)
    command = [sys.argv[1] if sys.argv[1:] else "cc", "-xc", "-fsyntax-only", f"-I{INCLUDE}", "-"]
    command += ["-Werror", "-Wimplicit", "-Wformat", "-Wincompatible-pointer-types"]
    for code in (block, f"{CONTEXT} int example(void) {{\n#line 1\n{block}\n}}"):
        result = subprocess.run(command, input=prelude + code, capture_output=True, text=True)
        if result.returncode == 0:
            return None
    return result.stderr


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def faults(page, sources, names):
    text = page.read_text()
    for block in re.findall(r"^ *```c\n(.*?)^ *```", text, re.M | re.S):
        if not any(is_excerpt(block, source) for source in sources):
            if complaint := compiler_complaint(block):
                yield f"this code is no excerpt, and does not compile:\n{block}{complaint}"
    prose = re.sub(r"```.*?```", "", text, flags=re.S)
    for name in sorted(set(re.findall(r"`((?:nn|NN)_\w*[^\W_])[`(=]", prose)) - names):
        yield f"no source file has the name {name}"
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", re.sub("`.*?`", "", prose)):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield f"the link to {file}#{anchor} leads nowhere"


def main():
    folders = [ROOT / name for name in ("core", "plugins", "tools", "tests", "docs")]
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    sources = [squeezed(path.read_text()) for path in files if path.suffix in (".c", ".h")]
    names = set()
    for path in [ROOT / "CMakeLists.txt", *files]:
        if path.suffix != ".md":
            names.update(re.findall(r"(?:nn|NN)_\w+", path.read_text(errors="replace")))
    pages = [*ROOT.glob("*.md"), *sorted((ROOT / "docs").rglob("*.md"))]
    found = [(page, fault) for page in pages for fault in faults(page, sources, names)]
    for page, fault in found:
        print(f"{page.relative_to(ROOT)}: {fault}")
    print(f"{len(pages)} pages, {len(found)} faults")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())

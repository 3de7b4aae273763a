"""Draw docs/pictures/NAME.png by running the examples of docs/NAME.md, which save that file.

The page on R needs the R package to be installed. Give pages' names to draw only those.
"""

import contextlib
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

DOCS = Path(__file__).resolve().parents[1] / "docs"


def draw(page):
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    picture, names = Path(f"{page.stem}.png"), {}
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        elif language == "toml":
            Path(code.split()[1]).write_text(code)
        elif language == "r" and "install" not in code:
            subprocess.run(["Rscript", "-e", f"png('{picture}', 800, 560)\n{code}"], check=True)
        elif code.startswith("pyfh"):
            subprocess.run([sys.executable, "-m", *shlex.split(code)], check=True)
        if picture.exists():
            return shutil.copy(picture, DOCS / "pictures")
    sys.exit(f"{page.name} does not save {picture}.")


if __name__ == "__main__":
    pages = [page for page in DOCS.glob("*.md") if "](pictures/" in page.read_text("utf-8")]
    for page in pages:
        if page.stem in sys.argv[1:] or not sys.argv[1:]:
            with TemporaryDirectory() as folder, contextlib.chdir(folder):
                draw(page)

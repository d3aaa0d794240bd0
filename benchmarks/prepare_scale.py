"""Times `prepare` on a corpus and on ten copies of it, as TSV and as JSON Lines.

python benchmarks/prepare_scale.py multiwoz24.zip

The corpus is a zip of STAR's train.tsv, dev.tsv and test.tsv.
"""

import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

COPIES = 10


def prepare(corpus: Path, out: Path) -> tuple[float, float]:
    """Runs the command, and returns its CPU seconds and its peak memory in GB."""
    argv = [sys.executable, "-m", "assist_jax.prepare", f"--input={corpus}", f"--out={out}"]
    process = subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(argv)} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def write_copies(corpus: Path, folder: Path) -> None:
    """Each table with all its rows `COPIES` times, under new ids of the same kind."""
    folder.mkdir()
    with zipfile.ZipFile(corpus) as archive:
        for name in archive.namelist():
            if name.endswith(".tsv") and not Path(name).name.startswith("."):
                header, *rows = archive.read(name).splitlines(keepends=True)
                with (folder / Path(name).name).open("wb") as file:
                    file.write(header)
                    for copy in range(COPIES):
                        file.writelines(row.replace(b".json", b"%03d.json" % copy, 1) for row in rows)


def main() -> None:
    """Prints a line for each layout."""
    corpus = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_copies(corpus, folder / "copies")
        prepared = (folder / "TSV1", folder / f"TSV{COPIES}")
        for layout, (small, large) in {"TSV": (corpus, folder / "copies"), "JSON Lines": prepared}.items():
            (once, _), (often, memory) = (
                prepare(small, folder / f"{layout}1"),
                prepare(large, folder / f"{layout}{COPIES}"),
            )
            print(f"{layout}: {once:.1f} s; {COPIES} copies: {often:.1f} s ({often / once:.1f} times), {memory:.2f} GB")


if __name__ == "__main__":
    main()

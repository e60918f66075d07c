"""The time and peak memory of `ridgekit fit` and `predict` on files of up to 4 GB.

Run `python -m benchmarks.streaming`, or add numbers of rows. It needs 5 GB of disk.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.data import write_csv


def measure(*arguments: str | Path) -> str:
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "ridgekit", *arguments], stdout=subprocess.DEVNULL
    )
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    if process.returncode:
        sys.exit("ridgekit failed.")
    return f"{time.perf_counter() - start:.1f} s, {peak / 1e6:.0f} MB"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        file, model = Path(folder, "data.csv"), Path(folder, "model")
        for rows in map(int, sys.argv[1:] or (850_000, 1_700_000, 8_500_000)):
            write_csv(file, rows, 50)
            fit = measure("fit", file, "--target", "y", "--json", "--model", model)
            size = file.stat().st_size / 1e9
            predict = measure("predict", model, file)
            print(f"{rows:,} × 50, {size:.1f} GB: fit {fit}; predict {predict}")


if __name__ == "__main__":
    main()

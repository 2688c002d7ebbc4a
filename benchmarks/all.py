"""Runs every benchmark, or those named, and writes each one's table into docs/performance.md."""

import re
import subprocess
import sys
from pathlib import Path

from spikewatt.files import write

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


def main():
    for name in sys.argv[1:] or re.findall(r"<!-- (\w+) -->", PAGE.read_text()):
        command = [sys.executable, "-m", f"benchmarks.{name}"]
        table = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
        before, start, rest = PAGE.read_text().partition(f"<!-- {name} -->")
        write(PAGE, f"{before}{start}\n{table}\n{rest[rest.index(f'<!-- /{name} -->') :]}")
        print(table, flush=True)


if __name__ == "__main__":
    main()

"""Records coax's numbers for the cases in ``cases.py``.

Run it from the root of the repository, under a Python that has coax 0.1.13::

    MUJOCO_GL=disable python -m tests.parity.record
"""

import importlib
import json
from pathlib import Path

from tests.parity.cases import CASES, outcome

RECORD = Path(__file__).with_name("coax-0.1.13.json")


def main():
    coax = importlib.import_module("coax")
    if coax.__version__ != "0.1.13":
        raise SystemExit(f"expected coax 0.1.13, got {coax.__version__}")
    lines = []
    for name, case in CASES.items():
        numbers = {k: [float(f"{x:.7g}") for x in xs] for k, xs in outcome(case, coax).items()}
        lines.append(f"{json.dumps(name)}: {json.dumps(numbers, allow_nan=False)}")
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()

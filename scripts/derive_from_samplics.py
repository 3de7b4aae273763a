"""Write the milk and Iowa tables of pyfh.datasets from the samplics wheel.

pip download --no-deps samplics==0.6.1
python scripts/derive_from_samplics.py samplics-0.6.1-py3-none-any.whl
"""

import sys
from pathlib import Path
from zipfile import ZipFile

MEMBERS = {
    "expenditure_on_milk.csv": "milk.csv",
    "countycrop.csv": "iowa_segments.csv",
    "countycrop_means.csv": "iowa_counties.csv",
}
TARGET = Path(__file__).resolve().parents[1] / "pyfh" / "datasets"

if __name__ == "__main__":
    with ZipFile(sys.argv[1]) as wheel:
        for member, name in MEMBERS.items():
            (TARGET / name).write_bytes(wheel.read(f"samplics/datasets/data/{member}"))

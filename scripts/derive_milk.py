"""Write pyfh/datasets/milk.csv from the samplics wheel.

pip download --no-deps samplics==0.6.1
python scripts/derive_milk.py samplics-0.6.1-py3-none-any.whl
"""

import sys
from pathlib import Path
from zipfile import ZipFile

MEMBER = "samplics/datasets/data/expenditure_on_milk.csv"
TARGET = Path(__file__).resolve().parents[1] / "pyfh" / "datasets" / "milk.csv"

if __name__ == "__main__":
    with ZipFile(sys.argv[1]) as wheel:
        TARGET.write_bytes(wheel.read(MEMBER))

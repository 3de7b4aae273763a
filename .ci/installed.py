"""Check an installed pyfh against the checkout named in the argument, and write milk.csv."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pyfh

checkout, site = Path(sys.argv[1]), Path(pyfh.__file__).parents[1]
assert site.is_relative_to(sys.prefix), f"pyfh was imported from {site}"

tracked = subprocess.check_output(
    ["git", "ls-tree", "-r", "--name-only", "HEAD", "pyfh", "r_compare"], cwd=checkout, text=True
)
for path in map(Path, tracked.splitlines()):
    assert (site / path).exists(), f"{path} was not installed"
    # With only the required dependencies here, this finds any that are not declared.
    if path.parts[0] == "pyfh" and path.suffix in (".py", ".pyx") and path.stem != "__main__":
        import_module(".".join(path.with_suffix("").parts).removesuffix(".__init__"))

milk = pyfh.datasets.milk()
model = pyfh.FayHerriot("direct_est ~ C(major_area)", milk, se="std_error", area="small_area")
drawn, exact = model.sample(seed=1).estimates(), model.integrate().estimates()
assert ((drawn["estimate"] - exact["estimate"]).abs() < 0.1 * exact["sd"]).all()
milk.to_csv("milk.csv", index=False)

"""Rules are imported when a kernel first needs them, and every one can be found."""

from gpukern.frontend.rules.linalg import LINALG
from gpukern.frontend.rules.math_modules import MATH_MODULES
from gpukern.frontend.rules.numpy_table import NUMPY
from gpukern.frontend.rules.table import rule_for
from tests.scripts import run_script

SCRIPT = """
@gk.kernel(target="cpu", cache=False)
def double(a):
    i = gk.grid(1)
    if i < a.size:
        a[i] *= 2
double[1, 4](np.ones(4))
print(*sys.modules)
"""


def test_every_rule_is_found_through_the_module_of_its_function():
    assert [each for each in (*LINALG, *MATH_MODULES, *NUMPY) if rule_for(each) is None] == []


def test_a_plain_kernel_imports_neither_numpys_rules_nor_the_maths_library(tmp_path):
    imported = run_script(tmp_path, SCRIPT).stdout.split()
    assert "gpukern.frontend.rules.table" in imported
    rules = (f"frontend.rules.{name}" for name in ("linalg", "math_modules", "ufuncs"))
    for name in (*rules, "library.table", "arrays"):
        assert f"gpukern.{name}" not in imported
    assert [name for name in imported if name.startswith("gpukern") and "tile" in name] == []

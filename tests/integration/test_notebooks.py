"""The example notebooks, the magics and interrupts, in a real Jupyter kernel."""

import base64
import io
import os
import pickle
import re
import time
from pathlib import Path

import numpy as np
import pytest

import gpukern
from tests.needs import need_module

nbclient, nbformat = need_module("nbclient"), need_module("nbformat")
need_module("ipykernel")
need_module("matplotlib")

EXAMPLES = Path(__file__).parents[2] / "examples"
PRELUDE = "%reset -f\n%load_ext gpukern\n%gpukern_device cpu\nimport numpy as np, gpukern as gk"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """One Jupyter kernel for all the tests, as starting it takes longer than any of them."""
    folder = tmp_path_factory.mktemp("jupyter")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
            patch.setenv(name, str(folder))
        patch.setenv(
            "PYTHONPATH", os.pathsep.join([str(Path(gpukern.__file__).parents[1]), str(EXAMPLES)])
        )
        client = nbclient.NotebookClient(nbformat.v4.new_notebook(), timeout=150)
        with client.setup_kernel(cwd=str(folder)):
            # By default Jupyter drops a cell that arrives just after another has raised.
            send = client.kc.execute
            client.kc.execute = lambda code, **how: send(code, **how | {"stop_on_error": False})
            yield client


def execute(client, cells):
    """The outputs of each code cell. Only a cell tagged `raises-exception` may fail."""
    client.nb.cells = [cell for cell in cells if cell.cell_type == "code"]
    client.reset_execution_trackers()
    return [client.execute_cell(cell, at).outputs for at, cell in enumerate(client.nb.cells)]


def run(client, *sources):
    cells = [nbformat.v4.new_code_cell(source) for source in (PRELUDE, *sources)]
    for cell in cells[1:]:
        cell.metadata.tags = ["raises-exception"]
    return execute(client, cells)[1:]


def text(outputs, kind="text/plain"):
    parts = []
    for output in outputs:
        parts += output.get("text", ""), output.get("data", {}).get(kind, "")
        parts += output.get("traceback", ())
    return re.sub(r"\x1b\[[\d;]*m", "", "\n".join(filter(None, parts)))


def example(client, name):
    outputs = execute(client, nbformat.read(EXAMPLES / name, 4).cells)
    return [output for cell in outputs for output in cell]


def test_the_examples_are_stored_without_outputs():
    paths = sorted(EXAMPLES.glob("*.ipynb"))
    assert [path.name for path in paths] == ["debugging.ipynb", "gradients.ipynb", "tutorial.ipynb"]
    for path in paths:
        for cell in nbformat.read(path, 4).cells:
            assert not cell.get("outputs") and not cell.get("execution_count")


def test_the_tutorial(client):
    from PIL import Image

    outputs = example(client, "tutorial.ipynb")
    pictures = [out.data["image/png"] for out in outputs if "image/png" in out.get("data", {})]
    assert len(pictures) == 3
    for picture in pictures:
        assert Image.open(io.BytesIO(base64.b64decode(picture))).getcolors(200) is None
    page = text(outputs, "text/html")
    for shown in ("sanitizer:0", "DeviceArray", "share of the time", ">gather<", ".target sm_90"):
        assert shown in page


def test_the_gradients(client):
    run(client)
    outputs = example(client, "gradients.ipynb")
    assert sum("image/png" in out.get("data", {}) for out in outputs) == 2
    assert "stiffness 40.00" in text(outputs)
    assert float(re.search(r"missed by (\S+)", text(outputs))[1]) < 0.03


def test_errors_point_into_their_cells(client):
    outputs = example(client, "debugging.ipynb")
    errors = [output for output in outputs if output.output_type == "error"]
    assert [error.ename for error in errors] == ["CompileError", "IndexError", "SanitizerError"]
    quoted = (
        "4, in smooth\n    window = ",
        "4, in smooth\n    out[i] = ",
        "7, in reverse\n    tile[",
    )
    for error, place in zip(errors, quoted, strict=True):
        assert re.search(r"Cell In\[\d+\], line " + re.escape(place), text([error]))


def test_a_helper_is_redefined_and_its_kernel_pickles(client):
    *_, first, _, second, pickled = run(
        client,
        "def helper(x):\n    return x + 1",
        "@gk.kernel\ndef kern(a):\n    a[0] = helper(a[0])\na = np.zeros(1, int)",
        "for _ in range(3): kern[1, 1](a)\na.item()",
        "def helper(x):\n    return x * 10",
        "kern[1, 1](a)\na.item()",
        "import pickle\nprint(pickle.dumps(kern).hex())",
    )
    assert (text(first), text(second)) == ("3", "30")
    pickle.loads(bytes.fromhex(text(pickled)))[1, 1](a := np.full(1, 7))
    assert a[0] == 70


def test_the_magics(client):
    chosen, unknown, profile, failed, options, idle = run(
        client,
        "%gpukern_device sanitizer\nchosen = gk.device().target\n%gpukern_device cpu\nchosen",
        "%gpukern_device abacus",
        "%%gpukern_profile\n@gk.kernel\ndef kern(a):\n    a[0] += 1\n"
        "a = gk.to_device(np.zeros(128))\nfor _ in range(7): kern[1, 1](a)\nprint(a.numpy()[0])",
        "%%gpukern_profile\nkern[1, 1](a[:0])",
        "%%gpukern_profile --fast\npass",
        "%%gpukern_profile\npass",
    )
    assert text(chosen) == "'sanitizer'"
    assert "unknown target 'abacus'" in text(unknown)
    assert text(profile).startswith("7.0")
    assert re.search(r"^kernel +kern +cpu:0 +7 ", text(profile), re.MULTILINE)
    assert re.search(r"^copy +to host +cpu:0 +1 .* 1 KiB$", text(profile), re.MULTILINE)
    assert text(failed).count("index 0 is out of bounds") == 1
    assert "takes no arguments, not '--fast'" in text(options)
    assert text(idle) == "No kernel ran, and nothing was copied."


def test_an_interrupt_ends_a_launch_and_leaves_the_kernel_usable(client, tmp_path):
    from nbclient.util import run_sync

    flag = np.memmap(tmp_path / "flag", np.int32, "w+", shape=1)
    run(
        client,
        f"flag = np.memmap({str(tmp_path / 'flag')!r}, np.int32, 'r+')\n"
        "@gk.kernel\ndef spin(flag, rounds):\n"
        "    for _ in range(rounds):\n        gk.atomic.store(flag, 0, 1)",
    )
    request = client.kc.execute("spin[2**31 - 1, 32](flag, 10_000)")
    while not flag[0]:
        time.sleep(0.01)
    run_sync(client.km.interrupt_kernel)()
    assert client.wait_for_reply(request)["content"]["ename"] == "KeyboardInterrupt"
    cell = nbformat.v4.new_code_cell("flag[0] = 0\nspin[4, 32](flag, 1)\nint(flag[0])")
    assert text(*execute(client, [cell])) == "1"

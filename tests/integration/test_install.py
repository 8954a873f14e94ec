"""An installed gpukern runs its demo away from the checkout."""

import os
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from tests.needs import need_module, need_program

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    """The files of the working tree that git would take, uncommitted changes included."""
    need_program("git")
    need_module("hatchling")
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), names.split("\0")):
        (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "source" / name)
    return tmp_path / "source"


def install_and_run_demo(requirement, directory):
    """The dependencies are borrowed from this environment, so that no network is needed."""
    environment = directory / "environment"
    venv.create(environment)
    packages = next(environment.glob("lib/python*/site-packages"))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    python = environment / "bin" / "python"

    options = "--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"
    run(python, "-m", "pip", "install", *options, requirement, cwd=directory)
    location = run(python, "-c", "import gpukern; print(gpukern.__file__)", cwd=directory)
    assert Path(location.strip()).is_relative_to(packages)

    output = run(environment / "bin" / "gpukern", "demo", "--device", "cpu", cwd=directory)
    assert output.count("matches NumPy") == 4
    assert (directory / "gpukern-demo.png").is_file()


def test_from_a_wheel(source, tmp_path):
    need_module("build")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source, cwd=tmp_path)
    (wheel,) = tmp_path.glob("gpukern-*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert "gpukern/py.typed" in archive.namelist()
    install_and_run_demo(wheel, tmp_path)


def test_from_a_git_url(source, tmp_path):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    run("git", "init", "--quiet", cwd=source)
    run("git", "add", "--all", cwd=source)
    run("git", *identity, "commit", "--quiet", "--no-gpg-sign", "--message=Snapshot", cwd=source)
    install_and_run_demo(f"git+{source.as_uri()}", tmp_path)

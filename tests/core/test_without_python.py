"""A C program chooses a version and runs it on the pool, with no Python in its process."""

import platform
import subprocess
import sys

import numpy as np
import pytest

import gpukern as gk
from gpukern.aot.architectures import choose_architectures
from gpukern.aot.exports import describe
from gpukern.aot.versions import VersionCompiler
from gpukern.core import pool, versions
from gpukern.core.c_source import header
from gpukern.core.subset import lay_out
from gpukern.drivers.native import compile_native
from tests.needs import need_program

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a linker for ELF is missing")

CORE = versions.choose, pool.start_workers, pool.run_on_pool
COUNT = 200_000

# It takes the extent of the input, its stride and the extent of the output. It writes the version
# that it chose, the status, the mailbox and the output.
PROGRAM = f"""
#include <stdio.h>
#include <stdlib.h>
#include "core.h"
#include "tables.h"

static int64_t source[2 * {COUNT}], out[{COUNT}], mailbox[MAILBOX_WORDS];

int main(int count, char **arguments) {{
    int64_t size = atol(arguments[1]), stride = atol(arguments[2]), room = atol(arguments[3]);
    for (int64_t i = 0; i < 2 * {COUNT}; i++) source[i] = i;
    int64_t frame[] = {{(size + 63) / 64, 1, 1, 64, 1, 1, 0, (int64_t)mailbox, 0,
                       (int64_t)source, size, stride, (int64_t)out, room, 1}};
    gk_Limits limits = {{.block_threads = 1024, .grid_width = INT32_MAX}};
    int64_t head[2] = {{gk_choose(VERSIONS, frame, &limits)}};
    gk_start_workers(3);
    head[1] = gk_run_on_pool(kernels[head[0]], frame, NULL, NULL);
    fwrite(head, sizeof head, 1, stdout);
    fwrite(mailbox, sizeof mailbox, 1, stdout);
    fwrite(out, sizeof out, 1, stdout);
}}
"""


@gk.kernel
def square(source, out):
    i = gk.grid(1)
    if i < source.size:
        out[i] = source[i] * source[i] % 1009


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder, example = tmp_path_factory.mktemp("program"), np.zeros(0, np.int64)
    oldest = {"cpu": [platform.machine().replace("_", "-")]}
    overload = describe("square", square, (example, example), 64)
    compiled = VersionCompiler().versions(overload, choose_architectures(["cpu"], oldest)["cpu"])
    compiled = [x for x in compiled if x.is_aligned and not x.artifact.signature.forall]
    artifacts = [each.artifact for each in compiled]
    lines = [f"void {each.name}();" for each in artifacts]

    def store(words):
        name = f"table{len(lines)}"
        items = (f"(int64_t){x if isinstance(x, str) else int(x)}" for x in words)
        lines.append(f"static const int64_t {name}[] = {{{', '.join(items)}}};")
        return name

    kernels = [lay_out(pool.describe(x.name, x.code.properties), store) for x in artifacts]
    table = lay_out(tuple(each.requirements() for each in compiled), store)
    words = max(each.mailbox_words for each in artifacts)
    lines += f"#define VERSIONS {table}", f"#define MAILBOX_WORDS {words}"
    lines.append(f"static const void *kernels[] = {{{', '.join(kernels)}}};")
    files = {"main.c": PROGRAM.encode(), "core.o": compile_native(*CORE)}
    files |= {f"{each.name}.o": each.code.binary for each in artifacts}
    headers = {"core.h": header(CORE).encode(), "tables.h": "\n".join(lines).encode()}
    for name, data in (files | headers).items():
        (folder / name).write_bytes(data)
    command = [need_program("cc"), *files, "-pthread", "-lm", "-Wl,-z,noexecstack", "-o", "main"]
    subprocess.run(command, cwd=folder, check=True)

    def run(*sizes):
        result = subprocess.run([folder / "main", *map(str, sizes)], check=True, stdout=-1)
        index, status, *rest = np.frombuffer(result.stdout, np.int64).tolist()
        return artifacts[index], status, rest[:words], np.array(rest[words:])

    return run


@pytest.mark.parametrize(("size", "stride"), [(100, 1), (COUNT, 1), (COUNT, 2)])
def test_a_launch(program, size, stride):
    artifact, status, _, out = program(size, stride, COUNT)
    assert status == 0
    np.testing.assert_array_equal(out[:size], (np.arange(size) * stride) ** 2 % 1009)
    assert not out[size:].any()
    # Only the version for unit strides has turned its index checks into guards.
    assert bool(artifact.sites) == (stride != 1)


def test_a_launch_that_breaks_a_guard_gets_the_check_and_fails(program):
    artifact, status, mailbox, out = program(COUNT, 1, COUNT - 1)
    error = artifact.failure(mailbox)
    assert status == pool.FAILED
    assert isinstance(error, IndexError)
    assert (error.block, error.thread) == (((COUNT - 1) // 64, 0, 0), ((COUNT - 1) % 64, 0, 0))
    assert out[-1] == 0

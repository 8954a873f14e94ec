"""The native launcher against the Python path, on a device that only records its launches.

Each call is made both ways. The frame, the code chosen and any exception must be the same.
"""

import collections
import ctypes
import enum
import gc
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpukern as gk
from gpukern.artifact import Artifact, Code, Guards
from gpukern.captures import MISSING, AttributeCapture, CellCapture, GlobalCapture
from gpukern.jit import devices, entry, launcher, layouts, versions
from gpukern.runtime.device import NativeEntry, Program, Queue
from gpukern.runtime.host_device import HostDevice
from gpukern.signature import HEADER_WORDS, ArrayArgument, Word
from tests.needs import need_plans_for_drivers

Start = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
Point = collections.namedtuple("Point", "x y")


class Recording(Program):
    def __init__(self, device, artifact):
        self.device, self.artifact = device, artifact
        signature = artifact.signature
        self.words = HEADER_WORDS + (signature.forall or 0)
        self.words += sum(leaf.argument.words for leaf in signature.leaves())
        self.start = Start(self.started)
        address = ctypes.cast(self.start, ctypes.c_void_p).value
        self.native = NativeEntry(address, 0, takes_host_arrays=device.is_host)

    def started(self, context, frame, queue):
        if self.device.status == 0:
            words = list((ctypes.c_uint64 * self.words).from_address(frame))
            assert ctypes.c_int64.from_address(words[Word.MAILBOX]).value == 0
            words[Word.MAILBOX] = 0
            self.device.log.append(("native", self, words, queue or 0))
        return self.device.status

    def launch(self, frame, buffers, queue):
        self.device.log.append(("python", self, [word % 2**64 for word in frame], queue.handle))

    def fail(self, status, mailbox):
        raise gk.DeviceError(f"status {status}")


class NumberedQueue(Queue):
    def __init__(self, handle):
        self.handle = handle

    synchronize = record = wait = lambda *arguments: None


class Recorder(HostDevice):
    target, index, name, arch = "sanitizer", 0, "recorder", ""
    max_threads_per_block, max_shared_bytes = 1024, 1000
    max_block, max_grid = (1024, 1024, 64), (2**31 - 1, 65535, 65535)

    def __init__(self, is_host=True):
        self.is_host = is_host
        self.log = collections.deque(maxlen=4)
        self.status = 0
        self.queue = NumberedQueue(0 if is_host else 100)
        self.streams = 0

    def load(self, artifact):
        return Recording(self, artifact)

    def default_queue(self):
        return self.queue

    def create_queue(self):
        self.streams += 1
        return NumberedQueue(self.streams)


class Compiler:
    """Stands in for the compiler. The last array is written; guards are those the launch passes."""

    def __init__(self):
        self.inequalities = ()
        self.capture = tuple
        self.builds = 0

    def __call__(self, function, signature, options, target, arch, frame, **_):
        self.builds += 1
        arrays = [x.word for x in signature.leaves() if isinstance(x.argument, ArrayArgument)]

        def artifact(guards):
            written = frozenset(arrays[-1:])
            return Artifact(
                target, arch, "k", signature, Code(b""), (), guards, written, shared_bytes=100
            )

        def holds(**guard):
            return frame is not None and artifact(Guards(**guard)).accepts(frame)

        kept = tuple(each for each in self.inequalities if holds(inequalities=(each,)))
        guards = Guards(holds(small=True), holds(disjoint=True), kept)
        return versions.Build(artifact(guards), tuple(self.capture()))


@pytest.fixture
def compiler(monkeypatch):
    assert launcher.the_launcher() is not None
    monkeypatch.setattr(versions, "build", Compiler())
    return versions.build


@pytest.fixture
def recorder(compiler):
    with Recorder() as device:
        yield device


def outcome(device, launch, *args, **kwargs):
    device.log.clear()
    try:
        assert launch(*args, **kwargs) is None
    except (TypeError, ValueError) as error:
        return "python", type(error), str(error)
    return device.log[0] if device.log else ("python", "nothing")


def both_ways(device, kern, configuration, /, *args, forall=False, **kwargs):
    """Launches as a user would and through Python alone; gives the way that the first went."""
    launch = kern.forall(configuration) if forall else kern[configuration]
    way, *got = outcome(device, launch, *args, **kwargs)
    python = (kern._forall if forall else kern._grid).through_python
    _, *expected = outcome(device, python, configuration, *args, **kwargs)
    if way == "native":
        program, frame, queue = got
        artifact, wanted = program.artifact, expected[0].artifact
        assert [frame, queue] == expected[1:]
        assert artifact.signature.arguments == wanted.signature.arguments
        assert artifact.signature.block in (None, wanted.signature.block)
        assert artifact.accepts(expected_frame(artifact, frame))
    else:
        assert got == expected
    return way


def expected_frame(artifact, words):
    unsigned = {
        leaf.word
        for leaf in artifact.signature.leaves()
        if str(getattr(leaf.argument, "type", "")) == "uint64"
    }
    return [w - 2**64 if w >= 2**63 and at not in unsigned else w for at, w in enumerate(words)]


def ways(device, kern, configuration, /, *args, **kwargs):
    """The way that a launch goes at first, and once it has been seen."""
    return [both_ways(device, kern, configuration, *args, **kwargs) for _ in range(2)]


LEARNT, KNOWN, NEVER = ["python", "native"], ["native", "native"], ["python", "python"]


def taking(count):
    functions = {1: lambda a: None, 2: lambda a, b: None, 3: lambda a, b, c: None}
    return gk.kernel(functions[count])


MEMORY = np.zeros(1 << 14, np.uint8)


@st.composite
def arrays(draw):
    dtype = np.dtype(draw(st.sampled_from(["f4", "f4", "f4", "i4", ">f4", "c8", "u1"])))
    rank = draw(st.sampled_from([0, 1, 1, 1, 2, 2, 3]))
    shape = draw(st.tuples(*[st.sampled_from([0, 1, 2, 3, 3])] * rank))
    size = dtype.itemsize
    strides = draw(st.tuples(*[st.sampled_from([size, size, 3 * size, -size, 0, 5])] * rank))
    offset = 4096 + draw(st.sampled_from([0, 0, 1, 4, 8, 12, 16, 24, 1024]))
    array = np.ndarray(shape, dtype, MEMORY, offset, strides)
    array.flags.writeable = draw(st.sampled_from([True, True, True, False]))
    return array


def test_arrays_of_every_layout(recorder):
    kern, seen = taking(2), collections.Counter()

    @settings(max_examples=150, deadline=None, derandomize=True, database=None)
    @given(st.lists(arrays(), min_size=2, max_size=4))
    def run(values):
        for a in values:
            for b in values:
                seen[both_ways(recorder, kern, (1, 32), a, b)] += 1

    run()
    assert min(seen["native"], seen["python"]) > 100


SCALARS = [
    *(True, -(2**63), 2**63 - 1, 0.1, -0.0, 1e300, 1e-42, float("nan"), 0.1 - 1e39j),
    *(np.True_, np.int8(-3), np.uint8(200), np.int16(-300), np.uint16(65535), np.int32(-7)),
    *(np.uint32(2**32 - 1), np.int64(-1), np.uint64(2**64 - 1), np.longlong(-2), np.float16(-0.1)),
    *(np.float32(-0.1), np.float64(0.1), np.complex64(1 - 2j), np.complex128(-1 + 2j)),
    *(ml_dtypes.bfloat16(-1.5), enum.IntEnum("Colour", "RED").RED, None),
]


def test_scalars_of_every_type(recorder):
    kern = taking(1)
    for value in SCALARS:
        assert ways(recorder, kern, (1, 1), value)[1] == "native", repr(value)
    for value in SCALARS:
        assert both_ways(recorder, kern, (1, 1), value) == "native", repr(value)
    for value in (2**63, -(2**63) - 1, "text", [1], np.timedelta64(1)):
        assert ways(recorder, kern, (1, 1), value) == NEVER
    if np.dtype(np.longdouble) != np.float64:  # They are one type on Windows and Arm Macs.
        assert ways(recorder, kern, (1, 1), np.longdouble(1)) == NEVER


def test_tuples(recorder):
    kern, a = taking(1), np.zeros(3)
    for value in ((), (1, a), (1, a, 2), Point(1, a), (1, (a, None)), (1, (a, 0)), (1.0, a)):
        assert ways(recorder, kern, (1, 1), value) == LEARNT


def test_constants_are_told_apart_by_type_and_bits(recorder):
    @gk.kernel
    def kern(value: gk.Const):
        pass

    def values():
        numbers = 0, False, float("0"), -float("0"), complex(0, 1), complex(0, -1), int("9" * 30)
        return *numbers, (1, (float("nan"),)), (True, (0.0,)), np.int8(0), np.dtype("f4"), max, min

    assert [ways(recorder, kern, (1, 1), value) for value in values()] == [LEARNT] * 13
    assert [ways(recorder, kern, (1, 1), value) for value in values()] == [KNOWN] * 13


def test_ever_new_constants_warn_and_are_forgotten(recorder):
    @gk.kernel
    def kern(function: gk.Const):
        pass

    with pytest.warns(gk.PerformanceWarning, match="more than 256 signatures") as given:
        seen = {both_ways(recorder, kern, (1, 1), lambda: None) for _ in range(300)}
    assert (seen, len(given), len(kern._versions._versions)) == ({"python"}, 1, 256)


def test_keywords_and_defaults(recorder):
    kern = gk.kernel(lambda a, b=2, *, c=3.5: None)
    for args, kwargs in (
        ((1,), {}),
        ((1, 5), {}),
        ((1,), {"b": 6}),
        ((1,), {"c": 7}),
        ((), {"b": 8, "a": 9}),
        ((), {"a": 8, "b": 9}),
    ):
        assert ways(recorder, kern, (1, 1), *args, **kwargs) == LEARNT
    for args, kwargs in (((), {}), ((1, 2, 3), {}), ((1,), {"d": 1}), ((1,), {"a": 1})):
        assert ways(recorder, kern, (1, 1), *args, **kwargs) == NEVER


def test_configurations(recorder):
    kern = taking(1)
    for configuration in ((4, 32), (4, 32, 0), (4, 32, None, 0), (2**31 - 1, 32)):
        assert ways(recorder, kern, configuration, 1) == LEARNT
    for configuration in (
        (np.int64(9), (32,)),
        ((2, 3), (32, 1, 1)),
        ((1, 65535, 65535), 32),
        (4, 32, None, 900),
    ):
        assert ways(recorder, kern, configuration, 1) == KNOWN
    for configuration in (
        *((grid, 32) for grid in (0, -1, 4.0, (), (1, 1, 1, 1), (1, 0), 2**31, (1, 65536), 2**64)),
        *((4, block) for block in (0, 32.0, (32, 33), (32, 1, 65), None)),
        *((4, 32, None, shared) for shared in (901, -1, 1.0)),
        ((2**31 - 1, 65535, 65535), 32),
        (4, 32, 1),
        (4, 32, None, 0, 0),
        (4,),
        4,
    ):
        assert ways(recorder, kern, configuration, 1) == NEVER, configuration


def test_many_blocks_share_one_version(recorder, compiler):
    kern = taking(1)
    seen = [both_ways(recorder, kern, (1, block), 1) for block in range(1, 40)]
    assert (compiler.builds, seen) == (5, ["python"] * 5 + ["native"] * 34)
    for block in (1025, (33, 32), (1, 1, 65), 0):
        assert ways(recorder, kern, (1, block), 1) == NEVER
    assert ways(recorder, kern, (10**9 // 50 + 1, 50), 1) == LEARNT


def test_forall_shapes(recorder):
    kern = taking(1)
    extents = 1, 2, 16, 17, 32, 33, 1000, 2047, 2048, 65535, 65536, 10**9, 10**9 + 1
    for extent in extents:
        for shape in (
            extent,
            (extent,),
            (9, extent),
            (extent, 5),
            (3, 9, extent),
            (2, 2, 2, extent),
        ):
            assert ways(recorder, kern, shape, 1, forall=True)[1] == "native", shape
    for shape in (0, (5, 0), (0, 5), -1, (), 1.0, None, 2**50, (2**62, 2**62), (2**62, 4, 1)):
        assert ways(recorder, kern, shape, 1, forall=True) == NEVER, shape


def test_inequalities_and_their_overflow(recorder, compiler):
    m, n, u = range(HEADER_WORDS, HEADER_WORDS + 3)
    compiler.inequalities = (((100, ()), (-1, (m, n)), (-2, (Word.GRID,))), ((50, ()), (-1, (u,))))
    for grid, *values, way in (
        (1, 7, 14, 50, "native"),
        (1, -7, 10**6, 0, "native"),
        (2, 7, 14, 0, "python"),
        (1, 9, 11, 0, "python"),
        (1, 2**32, 2**32, 0, "python"),
        (1, -(2**63), -1, 0, "python"),
        (1, 1, 1, 51, "python"),
        (1, 1, 1, 2**64 - 1, "python"),
    ):
        kern = taking(3)
        kern[1, 1](1, 1, np.uint64(1))
        assert both_ways(recorder, kern, (grid, 1), *values[:2], np.uint64(values[2])) == way


def test_large_and_overlapping_arrays_leave_the_guarded_code(recorder):
    def strided(extent, stride):
        return np.lib.stride_tricks.as_strided(MEMORY[8000:], (extent,), (stride,))

    out = MEMORY[:10]
    for a, way in (
        (strided(10**9, 0), "native"),
        (strided(10**9 + 1, 0), "python"),
        (strided(2, 10**9), "native"),
        (strided(2, 10**9 + 1), "python"),
        (MEMORY[10:20:2], "native"),
        (MEMORY[9:20:2], "python"),
        (MEMORY[20:9:-2], "native"),
        (MEMORY[21:8:-2], "python"),
    ):
        kern = taking(2)
        kern[1, 1](strided(4, 2), out)
        assert both_ways(recorder, kern, (1, 1), a, out) == way


def test_a_dtype_that_is_equal_but_another_object(recorder):
    kern = taking(1)
    kern[1, 1](np.zeros(3, "i4,f8"))
    assert ways(recorder, kern, (1, 1), np.zeros(3, "i4,f8")) == KNOWN
    assert ways(recorder, kern, (1, 1), np.zeros(3, "f4,f8")) == LEARNT


def test_subclasses_and_arrays_that_may_not_be_written(recorder):
    kern = taking(1)
    kern[1, 1](np.zeros((3, 3))[:, ::2])
    assert ways(recorder, kern, (1, 1), np.zeros(3).view(np.recarray)) == LEARNT
    assert ways(recorder, kern, (1, 1), np.ma.zeros(3)) == NEVER
    broadcast, _ = np.broadcast_arrays(np.zeros(6)[::2], np.zeros((3, 3)))
    assert ways(recorder, kern, (1, 1), broadcast) == NEVER


def test_each_kind_of_capture_is_watched(recorder, compiler):
    namespace, cell, owner = {"SCALE": 1.5}, types.CellType(1), types.SimpleNamespace(size=1000.0)
    compiler.capture = lambda: (
        *(
            GlobalCapture(namespace, name, namespace.get(name, MISSING))
            for name in ("SCALE", "len")
        ),
        CellCapture(cell, cell.cell_contents),
        AttributeCapture(owner, "size", owner.size),
    )
    kern = taking(1)
    for change, expected, builds in (
        (lambda: None, LEARNT, 1),
        (lambda: namespace.update(SCALE=2.5), LEARNT, 2),
        (lambda: namespace.update(SCALE=float("1.5")), LEARNT, 2),
        (lambda: namespace.update(len=max), LEARNT, 3),
        (lambda: setattr(cell, "cell_contents", 2), LEARNT, 4),
        (lambda: setattr(owner, "size", float("1000")), KNOWN, 4),
        (lambda: setattr(owner, "size", 1000), LEARNT, 5),
    ):
        change()
        assert (ways(recorder, kern, (1, 1), 1), compiler.builds) == (expected, builds)


def test_an_interrupt_inside_a_property_is_not_swallowed(recorder, compiler):
    class Owner:
        error = None

        @property
        def size(self):
            if error := self.error:
                self.error = None
                raise error
            return 1

    owner = Owner()
    compiler.capture = lambda: [AttributeCapture(owner, "size", 1)]
    kern = taking(1)
    kern[1, 1](1)
    owner.error = KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt):
        kern[1, 1](1)
    owner.error = RuntimeError
    assert ways(recorder, kern, (1, 1), 1) == LEARNT


def test_the_choice_of_device_is_watched(compiler, monkeypatch):
    kern, first, second = taking(1), Recorder(), Recorder()
    try:
        for device in (first, second):
            gk.use(device)
            assert ways(device, kern, (1, 1), 1) == LEARNT
        with first:
            assert ways(first, kern, (1, 1), 1) == LEARNT
        assert ways(second, kern, (1, 1), 1) == KNOWN
        monkeypatch.setenv("GPUKERN_TARGET", "nowhere")
        with pytest.raises(ValueError, match="GPUKERN_TARGET: unknown target 'nowhere'"):
            kern[1, 1](1)
    finally:
        gk.use(None)


def test_forced_copies_are_watched(recorder, monkeypatch):
    kern, a = taking(1), np.zeros(4)
    kern[1, 1](a)
    monkeypatch.setenv("GPUKERN_FORCE_COPIES", "1")
    for _ in range(2):
        way, _, frame, _ = outcome(recorder, kern[1, 1], a)
        assert (way, frame[HEADER_WORDS] == a.ctypes.data) == ("python", False)


def test_device_arrays_and_queues(compiler):
    need_plans_for_drivers()
    kern, device, other = taking(2), Recorder(is_host=False), Recorder(is_host=False)
    a, b = gk.empty((4, 6), np.float32, device), gk.empty(5, np.int8, device)
    assert ways(device, kern, (1, 1), a, b) == LEARNT
    assert ways(device, kern, (1, 1), a[1:, 2:], b[1:]) == KNOWN
    assert ways(device, kern, (1, 1), a.T, b[::-1]) == LEARNT
    assert ways(device, kern, (1, 1), a, gk.empty(5, np.uint8, device)) == LEARNT
    assert ways(device, kern, (1, 1), a, gk.empty(5, np.int8, other)) == NEVER
    assert ways(device, kern, (1, 1), a, np.zeros(5, np.int8)) == NEVER
    device.queue = NumberedQueue(200)
    assert outcome(device, kern[1, 1], a, b)[::3] == ("python", 200)
    assert outcome(device, kern[1, 1], a, b)[::3] == ("native", 200)
    assert ways(device, kern, (1, 1, gk.Stream(device)), a, b) == LEARNT
    stream = gk.Stream(device)
    assert outcome(device, kern[1, 1, stream], a, b)[::3] == ("python", 2)
    assert outcome(device, kern[1, 1, stream], a, b)[::3] == ("native", 2)
    assert ways(device, kern, (1, 1, gk.Stream(other)), a, b) == NEVER


def test_cupy_arrays_and_streams(compiler, monkeypatch):
    need_plans_for_drivers()

    class Array:
        def __init__(self, like, device_id=0):
            self.shape, self.strides, self.dtype = like.shape, like.strides, like.dtype
            self.data = types.SimpleNamespace(ptr=like.ctypes.data, device_id=device_id)

    class Stream:
        def __init__(self, ptr, device_id=0):
            self.ptr, self.device_id = ptr, device_id

    gpus = [Recorder(is_host=False), Recorder(is_host=False)]
    for ordinal, gpu in enumerate(gpus):
        gpu.ordinal = ordinal
        gpu.adopt_queue = lambda s, own=ordinal: (
            NumberedQueue(s.ptr) if s.device_id == own else None
        )
    cuda = types.SimpleNamespace(Stream=Stream, runtime=types.SimpleNamespace(is_hip=False))
    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(ndarray=Array, cuda=cuda))
    monkeypatch.setitem(sys.modules, "cupy.cuda", cuda)
    monkeypatch.setitem(devices._found, "ptx", gpus)

    kern, a = taking(1), np.zeros((4, 6), np.float32)
    for like in (a, a.T, a[::-1, ::2], a.view(np.int32), a[0, 0, ...]):
        assert ways(gpus[0], kern, (1, 1), Array(like)) == LEARNT
    assert ways(gpus[0], kern, (1, 1), Array(a[1:, 1:])) == KNOWN
    assert ways(gpus[1], kern, (1, 1), Array(a, 1)) == LEARNT
    assert ways(gpus[0], kern, (1, 1, Stream(5)), Array(a)) == LEARNT
    assert ways(gpus[0], kern, (1, 1, Stream(6)), Array(a)) == KNOWN
    assert ways(gpus[0], kern, (1, 1, Stream(6, 1)), Array(a)) == NEVER


def test_statuses_of_the_native_entry(recorder):
    kern = taking(1)
    kern[1, 1](1)
    recorder.status = NativeEntry.DECLINED
    assert ways(recorder, kern, (1, 1), 1) == NEVER
    recorder.status = 7
    with pytest.raises(gk.DeviceError, match="status 7"):
        kern[1, 1](1)


def test_a_launch_saved_before_the_first_call_becomes_native(recorder):
    launch = taking(1)[1, 1]
    assert [outcome(recorder, launch, 1)[0] for _ in range(2)] == LEARNT


def test_too_many_arguments_for_the_registers(recorder):
    assert ways(recorder, taking(1), (1, 1), (1.5,) * 150) == LEARNT
    assert ways(recorder, taking(1), (1, 1), (1.5,) * 160) == NEVER
    assert ways(recorder, taking(1), (1, 1), (None,) * 600) == NEVER


def test_other_object_layouts_leave_launches_to_python(recorder, monkeypatch):
    wrong = {**layouts.Offset.__members__, "ARRAY_DTYPE": 48}
    monkeypatch.setattr(layouts, "Offset", types.SimpleNamespace(**wrong))
    monkeypatch.setattr(entry, "the_launcher", launcher._build.__wrapped__)
    assert ways(recorder, taking(1), (1, 1), np.zeros(3)) == NEVER


def test_no_reference_is_gained_or_lost(recorder):
    kern, a, b = taking(3), np.zeros(4), gk.empty(4, np.int16)
    stream, value = gk.Stream(), float("2.5")
    configuration = 1, 1, stream

    def launches():
        for status in (0, NativeEntry.DECLINED, 7):
            recorder.status = status
            for last in (b, b[::2], a, "wrong"):
                try:
                    kern[configuration](a, value, c=last)
                except (TypeError, gk.DeviceError):
                    pass
        gc.collect()
        objects = (
            a,
            a.dtype,
            b,
            b._view,
            stream,
            recorder,
            configuration,
            value,
            kern._grid._table[1],
        )
        return [sys.getrefcount(each) for each in objects]

    launches()
    assert launches() == launches()
    recorder.status = 0
    launch, before = kern[configuration], sys.getrefcount(None)
    for _ in range(2000):
        launch(a, value, c=b)
    assert abs(sys.getrefcount(None) - before) < 200
    assert recorder.log[-1][0] == "native"


def test_threads_launch_while_others_replace_the_plans():
    @gk.kernel(target="cpu")
    def bump(a):
        a[0] += 1

    def work(_):
        counts = np.zeros(1, np.int64)
        for number in range(2000):
            if number % 50 == 0:
                bump._grid._plans = {}
                bump._grid.through_python((1, 1), counts)
            else:
                bump[1, 1](counts)
        return counts[0]

    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(work, range(4))] == [2000] * 4

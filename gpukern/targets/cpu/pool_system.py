"""All that the thread pool needs of the operating system and the processor, as LLVM text.

- `i64 @now()`: a time in nanoseconds, which may jump;
- `void @relax()`: a hint that this thread is spinning;
- `void @catch_interrupts(ptr handler, ptr saved)`, `void @restore_interrupts(ptr saved)`: swap the
  handler of SIGINT, keeping the old one in 256 bytes.
"""

from __future__ import annotations

import platform
import sys

# The handler is the first field of `struct sigaction` on Linux, macOS and the BSDs.
_POSIX = """
declare i32 @clock_gettime(i32, ptr)
declare i32 @sigaction(i32, ptr, ptr)

define internal i64 @now() {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 0, ptr %time)
  %seconds = load i64, ptr %time
  %nanoseconds = call i64 @word(ptr %time, i64 1)
  %scaled = mul i64 %seconds, 1000000000
  %result = add i64 %scaled, %nanoseconds
  ret i64 %result
}

define internal void @catch_interrupts(ptr %handler, ptr %saved) {
  %action = alloca [32 x i64]
  call void @llvm.memset.p0.i64(ptr %action, i8 0, i64 256, i1 false)
  store ptr %handler, ptr %action
  call i32 @sigaction(i32 $SIGINT, ptr %action, ptr %saved)
  ret void
}

define internal void @restore_interrupts(ptr %saved) {
  call i32 @sigaction(i32 $SIGINT, ptr %saved, ptr null)
  ret void
}
"""

_WINDOWS = """
declare void @GetSystemTimePreciseAsFileTime(ptr)
declare ptr @PyOS_setsig(i32, ptr)

define internal i64 @now() {
  %time = alloca i64
  call void @GetSystemTimePreciseAsFileTime(ptr %time)
  %ticks = load i64, ptr %time
  %result = mul i64 %ticks, 100
  ret i64 %result
}

define internal void @catch_interrupts(ptr %handler, ptr %saved) {
  %previous = call ptr @PyOS_setsig(i32 $SIGINT, ptr %handler)
  store ptr %previous, ptr %saved
  ret void
}

define internal void @restore_interrupts(ptr %saved) {
  %previous = load ptr, ptr %saved
  call ptr @PyOS_setsig(i32 $SIGINT, ptr %previous)
  ret void
}
"""

_SPIN_HINTS = {
    **dict.fromkeys(("x86_64", "amd64"), "call void @llvm.x86.sse2.pause()"),
    **dict.fromkeys(("aarch64", "arm64"), "call void @llvm.aarch64.hint(i32 1)"),
}


def system_text(system: str = sys.platform, machine: str = platform.machine()) -> str:
    hint = _SPIN_HINTS.get(machine.lower(), "")
    relax = f"define internal void @relax() {{\n  {hint}\n  ret void\n}}\n"
    return (_WINDOWS if system == "win32" else _POSIX) + relax

; Runs the blocks of a launch on the calling thread, helped by a pool of workers.
;
; The caller never waits for a worker to arrive, only for those that have arrived to leave. So a
; launch finishes even if every worker is asleep, descheduled or, after a fork, gone. The pool helps
; one launch at a time; a second runs on its own thread until the pool is free.
;
; Threads and locks are Python's own portable ones, which need no GIL. pool.py fills in the names
; after a dollar sign, and adds what depends on the system: @now, @relax and the SIGINT handling.

; Code, bytes of scratch, cost of a block, words of mailbox, and whether a chunk is dear to start.
%Program = type { ptr, i64, i64, i64, i64 }

; A job is on its caller's stack. Its blocks are cut into parts. A thread starts with the same part
; in every launch, so it finds its data in its own cache, and then helps with the others.
%Part = type { i64, i64, [14 x i64] }  ; the first block that nobody has claimed, and the end
%Job = type {
  ptr,        ; 0: code
  ptr,        ; 1: frame
  ptr,        ; 2: mailbox
  i64,        ; 3: bytes of scratch
  i64,        ; 4: parts in use
  i64,        ; 5: blocks in the smallest chunk
  i64,        ; 6: blocks in the largest chunk
  [9 x i64],
  [$MOST_PARTS x %Part]  ; 8
}

; Where a thread sleeps. Seat 0 is that of whichever caller has the pool.
%Seat = type { i64, ptr, i64, [13 x i64] }  ; whether asleep, its lock, its number

; Set by pool.py.
@threads = global i64 0  ; workers and caller; zero until the workers are started
@seats = global ptr null
@main_thread = global i64 0
@get_handler = global ptr null  ; signal.getsignal
@default_handler = global ptr null  ; signal.default_int_handler
@failures = global ptr null  ; a threading.local, which is given the mailbox of a failed launch

@taken = global i64 0, align 128  ; whether a caller has the pool
@job = internal global ptr null
@spare_scratch = internal global ptr null

; Bit 0: the job is open. Bits 1 to 31: the workers inside it. Bits 32 and up: its serial number.
@gate = global i64 0, align 128

@watched = global ptr null, align 128  ; the mailbox of the launch that Ctrl-C would stop
@handlers = global i64 0  ; signal handlers that are running

@format.int = internal constant [2 x i8] c"i\00"
@name.mailbox = internal constant [8 x i8] c"mailbox\00"

declare ptr @malloc(i64)
declare void @free(ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare void @PyErr_Clear()
declare i32 @PyErr_SetInterruptEx(i32)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare i32 @PyObject_SetAttrString(ptr, ptr, ptr)
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare $long @PyThread_get_thread_ident()
declare void @Py_DecRef(ptr)

;; Launching

; The NativeEntry of every program.
define i32 @start(ptr %program, ptr %frame, ptr %queue) {
entry:
  %job = alloca %Job, align 64
  %code = load ptr, ptr %program
  %own_bytes = call i64 @word(ptr %program, i64 1)
  %cost = call i64 @word(ptr %program, i64 2)
  %words = call i64 @word(ptr %program, i64 3)
  %sizes = load [3 x i64], ptr %frame
  %x = extractvalue [3 x i64] %sizes, 0
  %y = extractvalue [3 x i64] %sizes, 1
  %z = extractvalue [3 x i64] %sizes, 2
  %plane = mul i64 %x, %y
  %blocks = mul i64 %plane, %z
  %shared_bytes = call i64 @word(ptr %frame, i64 $SHARED_BYTES)
  %bytes = add i64 %own_bytes, %shared_bytes

  ; An unknown cost is -1, so without a sign it is the largest there is.
  %product = call { i64, i1 } @llvm.umul.with.overflow.i64(i64 %blocks, i64 %cost)
  %wrapped = extractvalue { i64, i1 } %product, 0
  %overflows = extractvalue { i64, i1 } %product, 1
  %work = select i1 %overflows, i64 -1, i64 %wrapped
  %is_large = icmp ugt i64 %work, $SHARED_WORK
  %is_divisible = icmp ugt i64 %blocks, 1
  %wants_help = and i1 %is_large, %is_divisible
  %threads = load i64, ptr @threads
  %no_workers = icmp eq i64 %threads, 0
  %must_hire = and i1 %wants_help, %no_workers
  br i1 %must_hire, label %decline, label %find_scratch
decline:
  ret i32 $DECLINED

find_scratch:
  %spare = atomicrmw xchg ptr @spare_scratch, ptr null acquire
  %memory = call ptr @reserve(ptr %spare, i64 %bytes)
  %no_memory = icmp eq ptr %memory, null
  br i1 %no_memory, label %out_of_memory, label %prepare
out_of_memory:
  ret i32 $OUT_OF_MEMORY

prepare:
  %scratch = call ptr @scratch_in(ptr %memory)
  %mailbox = alloca i64, i64 %words, align 16
  %mailbox_bytes = shl i64 %words, 3
  call void @llvm.memset.p0.i64(ptr %mailbox, i8 0, i64 %mailbox_bytes, i1 false)
  %mailbox.at = getelementptr ptr, ptr %frame, i64 $MAILBOX
  store ptr %mailbox, ptr %mailbox.at
  %is_tiny = icmp ule i64 %work, $TINY_WORK
  br i1 %is_tiny, label %tiny, label %describe
tiny:
  call void %code(ptr %frame, i64 0, i64 %blocks, ptr %scratch)
  br label %finish

describe:
  %least_by_cost = udiv i64 $LEAST_CHUNK_WORK, %cost
  %is_dear = call i64 @word(ptr %program, i64 4)
  %even_shares = mul i64 %threads, $DEAR_CHUNKS_PER_THREAD
  %divisor = call i64 @llvm.umax.i64(i64 %even_shares, i64 1)
  %others = sub i64 %blocks, 1
  %even_share = udiv i64 %others, %divisor
  %least_by_share = mul i64 %even_share, %is_dear
  %larger = call i64 @llvm.umax.i64(i64 %least_by_cost, i64 %least_by_share)
  %least = add i64 %larger, 1
  %most_by_cost = udiv i64 $MOST_CHUNK_WORK, %cost
  %is_unknown = icmp slt i64 %cost, 0
  %floor = select i1 %is_unknown, i64 $MOST_UNKNOWN_BLOCKS, i64 1
  %most = call i64 @llvm.umax.i64(i64 %most_by_cost, i64 %floor)
  call void @set_pointer(ptr %job, i64 0, ptr %code)
  call void @set_pointer(ptr %job, i64 1, ptr %frame)
  call void @set_pointer(ptr %job, i64 2, ptr %mailbox)
  call void @set_word(ptr %job, i64 3, i64 %bytes)
  call void @set_word(ptr %job, i64 5, i64 %least)
  call void @set_word(ptr %job, i64 6, i64 %most)
  %has_workers = icmp ugt i64 %threads, 1
  %shares = and i1 %wants_help, %has_workers
  %takers = select i1 %shares, i64 %threads, i64 1
  call void @cut(ptr %job, i64 %blocks, i64 %takers)
  %is_long = icmp ugt i64 %work, $LONG_WORK
  call void @run_without_gil(ptr %job, ptr %scratch, i1 %shares, i1 %is_long)
  br label %finish

finish:
  %other = atomicrmw xchg ptr @spare_scratch, ptr %memory acq_rel
  call void @free(ptr %other)
  %site = load i32, ptr %mailbox
  %succeeded = icmp eq i32 %site, 0
  br i1 %succeeded, label %success, label %failure
success:
  ret i32 0
failure:
  %status = call i32 @hand_over(ptr %mailbox, i64 %mailbox_bytes)
  ret i32 %status
}

define internal void @cut(ptr %job, i64 %blocks, i64 %threads) {
entry:
  %count = call i64 @llvm.umin.i64(i64 %threads, i64 $MOST_PARTS)
  call void @set_word(ptr %job, i64 4, i64 %count)
  br label %part
part:
  %number = phi i64 [0, %entry], [%following, %part]
  %first = phi i64 [0, %entry], [%end, %part]
  %blocks_left = sub i64 %blocks, %first
  %parts_left = sub i64 %count, %number
  %size = udiv i64 %blocks_left, %parts_left
  %end = add i64 %first, %size
  %at = getelementptr %Job, ptr %job, i64 0, i32 8, i64 %number
  call void @set_word(ptr %at, i64 0, i64 %first)
  call void @set_word(ptr %at, i64 1, i64 %end)
  %following = add i64 %number, 1
  %more = icmp ult i64 %following, %count
  br i1 %more, label %part, label %done
done:
  ret void
}

; Gives Python a copy of a mailbox, which is about to leave the stack.
define internal i32 @hand_over(ptr %mailbox, i64 %bytes) {
entry:
  %copy = call ptr @PyBytes_FromStringAndSize(ptr %mailbox, i64 %bytes)
  %no_copy = icmp eq ptr %copy, null
  br i1 %no_copy, label %out_of_memory, label %store
store:
  %failures = load ptr, ptr @failures
  %result = call i32 @PyObject_SetAttrString(ptr %failures, ptr @name.mailbox, ptr %copy)
  call void @Py_DecRef(ptr %copy)
  %stored = icmp eq i32 %result, 0
  br i1 %stored, label %done, label %out_of_memory
done:
  ret i32 $FAILED
out_of_memory:
  call void @PyErr_Clear()
  ret i32 $OUT_OF_MEMORY
}

define internal void @run_without_gil(ptr %job, ptr %scratch, i1 %shares, i1 %is_long) {
entry:
  %previous_handler = alloca [32 x i64]
  br i1 %is_long, label %ask, label %run
ask:
  %may_interrupt = call i1 @interrupt_would_raise()
  br i1 %may_interrupt, label %watch, label %run
watch:
  %mailbox = call ptr @pointer(ptr %job, i64 2)
  store atomic ptr %mailbox, ptr @watched seq_cst, align 8
  call void @catch_interrupts(ptr @on_interrupt, ptr %previous_handler)
  br label %run
run:
  %is_watched = phi i1 [false, %entry], [false, %ask], [true, %watch]
  %thread = call ptr @PyEval_SaveThread()
  call void @run(ptr %job, ptr %scratch, i1 %shares)
  br i1 %is_watched, label %unwatch, label %done
unwatch:
  call void @restore_interrupts(ptr %previous_handler)
  store atomic ptr null, ptr @watched seq_cst, align 8
  br label %drain
drain:  ; A handler on another thread may still hold the mailbox's address.
  %handlers = load atomic i64, ptr @handlers seq_cst, align 8
  %is_quiet = icmp eq i64 %handlers, 0
  br i1 %is_quiet, label %done, label %drain
done:
  call void @PyEval_RestoreThread(ptr %thread)
  ret void
}

; Runs a job alone, one chunk at a time, until it is over or the pool can be had.
define internal void @run(ptr %job, ptr %scratch, i1 %shares) {
entry:
  %turn = alloca [2 x i64]
  store [2 x i64] zeroinitializer, ptr %turn
  br label %next
next:
  br i1 %shares, label %ask, label %alone
ask:
  %was_taken = atomicrmw xchg ptr @taken, i64 1 acquire
  %is_ours = icmp eq i64 %was_taken, 0
  br i1 %is_ours, label %together, label %alone
alone:
  %more = call i1 @run_chunk(ptr %job, ptr %scratch, ptr %turn)
  br i1 %more, label %next, label %done
together:
  store ptr %job, ptr @job
  atomicrmw add ptr @gate, i64 u0x100000001 seq_cst  ; a new serial number, and open
  %seat = load ptr, ptr @seats
  call void @work(ptr %job, ptr %scratch, ptr %seat)
  atomicrmw sub ptr @gate, i64 1 seq_cst
  call void @await(ptr %seat, ptr @is_empty, i64 0)
  store atomic i64 0, ptr @taken release, align 8
  br label %done
done:
  ret void
}

;; Working

define void @worker(ptr %seat) {
entry:
  br label %wait
wait:
  %last = phi i64 [0, %entry], [%last, %wait], [%serial, %leave], [%serial, %tell_caller]
  %memory = phi ptr [null, %entry], [%memory, %wait], [%grown, %leave], [%grown, %tell_caller]
  %gate = call i64 @await(ptr %seat, ptr @has_new_job, i64 %last)
  %entered = add i64 %gate, 2
  %swap = cmpxchg ptr @gate, i64 %gate, i64 %entered seq_cst seq_cst
  %is_inside = extractvalue { i64, i1 } %swap, 1
  br i1 %is_inside, label %inside, label %wait
inside:
  %serial = lshr i64 %gate, 32
  %job = load ptr, ptr @job
  %bytes = call i64 @word(ptr %job, i64 3)
  %grown = call ptr @reserve(ptr %memory, i64 %bytes)
  %no_memory = icmp eq ptr %grown, null
  br i1 %no_memory, label %leave, label %help
help:
  %scratch = call ptr @scratch_in(ptr %grown)
  call void @work(ptr %job, ptr %scratch, ptr %seat)
  br label %leave
leave:
  %before = atomicrmw sub ptr @gate, i64 2 seq_cst
  %state = trunc i64 %before to i32
  %was_awaited = icmp eq i32 %state, 2  ; closed, and this was the last worker
  br i1 %was_awaited, label %tell_caller, label %wait
tell_caller:
  call void @wake(i64 0)
  br label %wait
}

; Takes chunks until none is left. Waking costs a system call, so each thread wakes only four more.
define internal void @work(ptr %job, ptr %scratch, ptr %seat) {
entry:
  %turn = alloca [2 x i64]
  %number = call i64 @word(ptr %seat, i64 2)
  call void @set_word(ptr %turn, i64 0, i64 %number)
  call void @set_word(ptr %turn, i64 1, i64 0)
  %base = mul i64 %number, 4
  br label %spread
spread:
  %child = phi i64 [1, %entry], [%sibling, %spread]
  %other = add i64 %base, %child
  call void @wake(i64 %other)
  %sibling = add i64 %child, 1
  %more_children = icmp ule i64 %sibling, 4
  br i1 %more_children, label %spread, label %chunk
chunk:
  %more = call i1 @run_chunk(ptr %job, ptr %scratch, ptr %turn)
  br i1 %more, label %chunk, label %done
done:
  ret void
}

; Claims the next blocks and runs them, or gives false if the job is over. A chunk is a share of
; what is left of a part: the early ones stream through memory, and the late ones even out the load.
; `turn` holds the thread's number and how many parts it has found empty. The caller's number is
; zero, so it goes in order, and a block may wait for an earlier one whichever workers turn up.
define internal i1 @run_chunk(ptr %job, ptr %scratch, ptr %turn) {
entry:
  %code = load ptr, ptr %job
  %frame = call ptr @pointer(ptr %job, i64 1)
  %mailbox = call ptr @pointer(ptr %job, i64 2)
  %parts = call i64 @word(ptr %job, i64 4)
  %least = call i64 @word(ptr %job, i64 5)
  %most = call i64 @word(ptr %job, i64 6)
  %home = call i64 @word(ptr %turn, i64 0)
  %threads = load i64, ptr @threads
  %crowds = udiv i64 %threads, $MOST_PARTS
  %takers = add i64 %crowds, 1
  %shares = mul i64 %takers, $SHARES_PER_THREAD
  br label %choose
choose:
  %emptied = call i64 @word(ptr %turn, i64 1)
  %site = load atomic i32, ptr %mailbox monotonic, align 8
  %is_finished = icmp eq i64 %emptied, %parts
  %has_failed = icmp ne i32 %site, 0
  %is_over = or i1 %is_finished, %has_failed
  br i1 %is_over, label %over, label %look
look:
  %ahead = add i64 %home, %emptied
  %number = urem i64 %ahead, %parts
  %part = getelementptr %Job, ptr %job, i64 0, i32 8, i64 %number
  %first = load atomic i64, ptr %part monotonic, align 8
  %stop = call i64 @word(ptr %part, i64 1)
  %left = sub i64 %stop, %first
  %is_empty = icmp eq i64 %left, 0
  br i1 %is_empty, label %move_on, label %claim
move_on:
  %one_more = add i64 %emptied, 1
  call void @set_word(ptr %turn, i64 1, i64 %one_more)
  br label %choose
claim:
  %share = udiv i64 %left, %shares
  %raised = call i64 @llvm.umax.i64(i64 %share, i64 %least)
  %capped = call i64 @llvm.umin.i64(i64 %raised, i64 %most)
  %count = call i64 @llvm.umin.i64(i64 %capped, i64 %left)
  %end = add i64 %first, %count
  %swap = cmpxchg ptr %part, i64 %first, i64 %end monotonic monotonic
  %is_ours = extractvalue { i64, i1 } %swap, 1
  br i1 %is_ours, label %run, label %choose
run:
  call void %code(ptr %frame, i64 %first, i64 %end, ptr %scratch)
  ret i1 true
over:
  ret i1 false
}

;; Sleeping

define internal i1 @has_new_job(i64 %gate, i64 %last) {
  %is_open = trunc i64 %gate to i1
  %serial = lshr i64 %gate, 32
  %is_new = icmp ne i64 %serial, %last
  %result = and i1 %is_open, %is_new
  ret i1 %result
}

define internal i1 @is_empty(i64 %gate, i64 %unused) {
  %state = trunc i64 %gate to i32
  %result = icmp eq i32 %state, 0
  ret i1 %result
}

; Spins, then sleeps, until the gate has a value for which `ready` holds. Gives that value.
define internal i64 @await(ptr %seat, ptr %ready, i64 %argument) {
entry:
  %at_once = load atomic i64, ptr @gate seq_cst, align 8
  %is_ready_at_once = call i1 %ready(i64 %at_once, i64 %argument)
  br i1 %is_ready_at_once, label %done, label %begin
begin:
  %start = call i64 @now()
  br label %spin
spin:
  %gate = load atomic i64, ptr @gate seq_cst, align 8
  %is_ready = call i1 %ready(i64 %gate, i64 %argument)
  br i1 %is_ready, label %done, label %pause
pause:
  call void @relax()
  %time = call i64 @now()
  %waited = sub i64 %time, %start
  %is_patient = icmp ult i64 %waited, $SPIN_NANOSECONDS
  br i1 %is_patient, label %spin, label %announce
announce:
  store atomic i64 1, ptr %seat seq_cst, align 8
  %again = load atomic i64, ptr @gate seq_cst, align 8
  %is_ready_after_all = call i1 %ready(i64 %again, i64 %argument)
  br i1 %is_ready_after_all, label %retract, label %sleep
retract:  ; If a waker has cleared the flag first, its release of the lock must still be consumed.
  %flag = atomicrmw xchg ptr %seat, i64 0 seq_cst
  %is_being_woken = icmp eq i64 %flag, 0
  br i1 %is_being_woken, label %sleep, label %done
sleep:
  %lock = call ptr @pointer(ptr %seat, i64 1)
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %begin
done:
  %result = phi i64 [%at_once, %entry], [%gate, %spin], [%again, %retract]
  ret i64 %result
}

define internal void @wake(i64 %number) {
entry:
  %threads = load i64, ptr @threads
  %exists = icmp ult i64 %number, %threads
  br i1 %exists, label %clear, label %done
clear:
  %seats = load ptr, ptr @seats
  %seat = getelementptr %Seat, ptr %seats, i64 %number
  %flag = atomicrmw xchg ptr %seat, i64 0 seq_cst
  %was_asleep = icmp ne i64 %flag, 0
  br i1 %was_asleep, label %release, label %done
release:
  %lock = call ptr @pointer(ptr %seat, i64 1)
  call void @PyThread_release_lock(ptr %lock)
  br label %done
done:
  ret void
}

;; Ctrl-C

; A launch may be cut short only where Python would raise KeyboardInterrupt. Under any other
; handler, or in another thread, the program would go on with half its results.
define internal i1 @interrupt_would_raise() {
entry:
  %thread = call $long @PyThread_get_thread_ident()
  %main = load $long, ptr @main_thread
  %is_main = icmp eq $long %thread, %main
  br i1 %is_main, label %ask, label %no
ask:
  %get = load ptr, ptr @get_handler
  %handler = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %get, ptr @format.int, i32 $SIGINT)
  call void @PyErr_Clear()
  call void @Py_DecRef(ptr %handler)
  %default = load ptr, ptr @default_handler
  %is_default = icmp eq ptr %handler, %default
  ret i1 %is_default
no:
  ret i1 false
}

define internal void @on_interrupt(i32 %signal) {
entry:
  atomicrmw add ptr @handlers, i64 1 seq_cst
  call i32 @PyErr_SetInterruptEx(i32 %signal)
  %mailbox = load atomic ptr, ptr @watched seq_cst, align 8
  %is_gone = icmp eq ptr %mailbox, null
  br i1 %is_gone, label %done, label %stop
stop:
  cmpxchg ptr %mailbox, i32 0, i32 -1 seq_cst seq_cst
  br label %done
done:
  atomicrmw sub ptr @handlers, i64 1 seq_cst
  ret void
}

;; Memory

; Gives `memory` if it has room for so much scratch, or else frees it for a larger piece, or null.
; The first word of a piece is the room it has.
define internal ptr @reserve(ptr %memory, i64 %bytes) {
entry:
  %is_null = icmp eq ptr %memory, null
  br i1 %is_null, label %allocate, label %measure
measure:
  %room = load i64, ptr %memory
  %fits = icmp ule i64 %bytes, %room
  br i1 %fits, label %done, label %allocate
allocate:
  call void @free(ptr %memory)
  %padded = add i64 %bytes, 192
  %fresh = call ptr @malloc(i64 %padded)
  %failed = icmp eq ptr %fresh, null
  br i1 %failed, label %done, label %mark
mark:
  store i64 %bytes, ptr %fresh
  br label %done
done:
  %result = phi ptr [%memory, %measure], [null, %allocate], [%fresh, %mark]
  ret ptr %result
}

define internal ptr @scratch_in(ptr %memory) alwaysinline {
  %beyond = getelementptr i8, ptr %memory, i64 128
  %aligned = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 -64)
  ret ptr %aligned
}

define internal i64 @word(ptr %base, i64 %index) alwaysinline {
  %at = getelementptr i64, ptr %base, i64 %index
  %value = load i64, ptr %at
  ret i64 %value
}

define internal ptr @pointer(ptr %base, i64 %index) alwaysinline {
  %at = getelementptr ptr, ptr %base, i64 %index
  %value = load ptr, ptr %at
  ret ptr %value
}

define internal void @set_word(ptr %base, i64 %index, i64 %value) alwaysinline {
  %at = getelementptr i64, ptr %base, i64 %index
  store i64 %value, ptr %at
  ret void
}

define internal void @set_pointer(ptr %base, i64 %index, ptr %value) alwaysinline {
  %at = getelementptr ptr, ptr %base, i64 %index
  store ptr %value, ptr %at
  ret void
}

; The NativeEntry of every OpenCL program: sets a kernel's arguments from a frame and enqueues it.
; The GIL is held until then, which keeps other threads away from the kernel object.

%Program = type {
  ptr,  ; 0: its cl_kernel
  ptr,  ; 1: clSetKernelArg
  ptr,  ; 2: clSetKernelArgSVMPointer, or null if the device takes no host addresses
  ptr,  ; 3: clEnqueueNDRangeKernel
  ptr,  ; 4: clFlush
  ptr,  ; 5: clFinish
  ptr,  ; 6: a word that is set while Python has launches to collect
  ptr,  ; 7: a word that is set after a fork
  ptr,  ; 8: the cl_mem of each range of invented addresses
  i64,  ; 9: the words of a mailbox, or zero if the kernel cannot fail
  ptr,  ; 10: copies of the latest mailboxes that were filled
  i64,  ; 11: how many have been filled
  i64,  ; 12: the number of arguments
  [0 x %Argument]
}
%Argument = type {i64, i64, i64}  ; its kind, its word in the frame, and its size

declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)

define internal ptr @pointer(ptr %program, i64 %field) alwaysinline {
  %at = getelementptr ptr, ptr %program, i64 %field
  %value = load ptr, ptr %at
  ret ptr %value
}

define internal i64 @word(ptr %words, i64 %number) alwaysinline {
  %at = getelementptr i64, ptr %words, i64 %number
  %value = load i64, ptr %at
  ret i64 %value
}

define i32 @start(ptr %program, ptr %frame, ptr %queue) {
entry:
  %on_host = alloca i1
  %words = call i64 @word(ptr %program, i64 9)
  %mailbox = alloca i64, i64 %words
  %busy.at = call ptr @pointer(ptr %program, i64 6)
  %forked.at = call ptr @pointer(ptr %program, i64 7)
  %busy = load i64, ptr %busy.at
  %forked = load i64, ptr %forked.at
  %either = or i64 %busy, %forked
  %is_clear = icmp eq i64 %either, 0
  br i1 %is_clear, label %begin, label %decline
begin:
  store i1 false, ptr %on_host
  %mailbox.word = getelementptr i64, ptr %frame, i64 $MAILBOX
  store ptr %mailbox, ptr %mailbox.word
  %can_fail = icmp ne i64 %words, 0
  br i1 %can_fail, label %empty, label %arguments
empty:
  store i64 0, ptr %mailbox
  br label %arguments
arguments:
  %index = phi i64 [0, %begin], [0, %empty], [%next, %set]
  %count = call i64 @word(ptr %program, i64 12)
  %more = icmp ult i64 %index, %count
  br i1 %more, label %set, label %enqueue
set:
  %set.status = call i32 @set_argument(ptr %program, ptr %frame, i64 %index, ptr %on_host)
  %next = add i64 %index, 1
  %is_set = icmp eq i32 %set.status, 0
  br i1 %is_set, label %arguments, label %decline
enqueue:
  %enqueue.status = call i32 @enqueue(ptr %program, ptr %frame, ptr %queue)
  %is_enqueued = icmp eq i32 %enqueue.status, 0
  br i1 %is_enqueued, label %enqueued, label %decline
decline:  ; Whatever the driver refused, it refuses again in Python, which words the error.
  ret i32 $DECLINED
enqueued:
  %must_wait = load i1, ptr %on_host
  br i1 %must_wait, label %wait, label %flush
flush:
  %clFlush = call ptr @pointer(ptr %program, i64 4)
  %flush.status = call i32 %clFlush(ptr %queue)
  %is_flushed = icmp eq i32 %flush.status, 0
  br i1 %is_flushed, label %succeed, label %broken
wait:
  %clFinish = call ptr @pointer(ptr %program, i64 5)
  %thread = call ptr @PyEval_SaveThread()
  %finish.status = call i32 %clFinish(ptr %queue)
  call void @PyEval_RestoreThread(ptr %thread)
  %is_finished = icmp eq i32 %finish.status, 0
  br i1 %is_finished, label %finished, label %broken
broken:
  %status = phi i32 [%flush.status, %flush], [%finish.status, %wait]
  %below_declined = add i32 %status, $DECLINED
  ret i32 %below_declined
finished:
  br i1 %can_fail, label %look, label %succeed
look:
  %site = load i64, ptr %mailbox
  %has_failed = icmp ne i64 %site, 0
  br i1 %has_failed, label %fail, label %succeed
fail:
  %number = call i32 @keep(ptr %program, ptr %mailbox, i64 %words)
  ret i32 %number
succeed:
  ret i32 0
}

; Gives the driver's status, and notes in %on_host that the argument is a host address.
define internal i32 @set_argument(ptr %program, ptr %frame, i64 %index, ptr %on_host) {
entry:
  %offset.at = alloca i64
  %row = getelementptr %Program, ptr %program, i64 0, i32 13, i64 %index
  %kind = call i64 @word(ptr %row, i64 0)
  %word = call i64 @word(ptr %row, i64 1)
  %size = call i64 @word(ptr %row, i64 2)
  %value.at = getelementptr i64, ptr %frame, i64 %word
  %value = load i64, ptr %value.at
  %kernel = call ptr @pointer(ptr %program, i64 0)
  %number = trunc i64 %index to i32
  %invented = sub i64 %value, $INVENTED
  %is_invented = icmp ult i64 %invented, $INVENTED_BYTES
  switch i64 %kind, label %set [
    i64 $POINTER, label %pointer
    i64 $OFFSET, label %offset
    i64 $SHARED, label %shared
  ]
pointer:
  br i1 %is_invented, label %buffer, label %host
buffer:
  %handles = call ptr @pointer(ptr %program, i64 8)
  %range = udiv i64 %invented, $RANGE_BYTES
  %handle.at = getelementptr ptr, ptr %handles, i64 %range
  br label %set
offset:
  %within = urem i64 %invented, $RANGE_BYTES
  %from_start = sub i64 %within, $MARGIN
  %bytes = select i1 %is_invented, i64 %from_start, i64 0
  store i64 %bytes, ptr %offset.at
  br label %set
shared:
  %is_empty = icmp eq i64 %value, 0
  %room = select i1 %is_empty, i64 1, i64 %value
  br label %set
set:
  %length = phi i64 [%size, %entry], [%size, %buffer], [%size, %offset], [%room, %shared]
  %data = phi ptr [%value.at, %entry], [%handle.at, %buffer], [%offset.at, %offset], [null, %shared]
  %clSetKernelArg = call ptr @pointer(ptr %program, i64 1)
  %status = call i32 %clSetKernelArg(ptr %kernel, i32 %number, i64 %length, ptr %data)
  ret i32 %status
host:
  %clSetKernelArgSVMPointer = call ptr @pointer(ptr %program, i64 2)
  %is_possible = icmp ne ptr %clSetKernelArgSVMPointer, null
  br i1 %is_possible, label %share, label %refuse
share:
  store i1 true, ptr %on_host
  %address = inttoptr i64 %value to ptr
  %shared.status = call i32 %clSetKernelArgSVMPointer(ptr %kernel, i32 %number, ptr %address)
  ret i32 %shared.status
refuse:
  ret i32 $DECLINED
}

define internal i32 @enqueue(ptr %program, ptr %frame, ptr %queue) {
  %threads.at = alloca <3 x i64>
  %grid.at = getelementptr i64, ptr %frame, i64 $GRID
  %block.at = getelementptr i64, ptr %frame, i64 $BLOCK
  %grid = load <3 x i64>, ptr %grid.at, align 8
  %block = load <3 x i64>, ptr %block.at, align 8
  %threads = mul <3 x i64> %grid, %block
  store <3 x i64> %threads, ptr %threads.at
  %kernel = call ptr @pointer(ptr %program, i64 0)
  %clEnqueueNDRangeKernel = call ptr @pointer(ptr %program, i64 3)
  %status = call i32 %clEnqueueNDRangeKernel(
    ptr %queue, ptr %kernel, i32 3, ptr null, ptr %threads.at, ptr %block.at,
    i32 0, ptr null, ptr null)
  ret i32 %status
}

; Copies a mailbox for `Program.fail`, before which other threads may fail too. Gives the copy's
; number, counted from one.
define internal i32 @keep(ptr %program, ptr %mailbox, i64 %words) {
entry:
  %filled.at = getelementptr %Program, ptr %program, i64 0, i32 11
  %filled = load i64, ptr %filled.at
  %one_more = add i64 %filled, 1
  store i64 %one_more, ptr %filled.at
  %slot = urem i64 %filled, $COPIES
  %first = mul i64 %slot, %words
  %copies = call ptr @pointer(ptr %program, i64 10)
  %copy = getelementptr i64, ptr %copies, i64 %first
  br label %move
move:
  %position = phi i64 [0, %entry], [%next, %move]
  %value = call i64 @word(ptr %mailbox, i64 %position)
  %to = getelementptr i64, ptr %copy, i64 %position
  store i64 %value, ptr %to
  %next = add i64 %position, 1
  %more = icmp ult i64 %next, %words
  br i1 %more, label %move, label %done
done:
  %from_zero = trunc i64 %slot to i32
  %number = add i32 %from_zero, 1
  ret i32 %number
}

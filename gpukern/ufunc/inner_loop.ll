; The inner loop of every ufunc: it finds a variant of the kernel that fits, and launches it.
;
; NumPy's three arrays (pointers, sizes, steps) are first joined into one, `given`, which tests and
; frames index. The GIL may or may not be held. Variants are never changed or freed while their
; ufunc lives, so reading them needs no lock. on_host.py fills in the names after a dollar sign.

%Table = type {
  ptr,  ; 0: the first variant, or null
  ptr,  ; 1: a Python function that takes the address of `given`, and runs what no variant does
  i64,  ; 2: inputs
  i64,  ; 3: operands
  i64,  ; 4: sizes
  i64,  ; 5: steps
  [0 x i64]  ; the item size of each operand
}
%Variant = type {
  ptr,  ; 0: the next, or null
  ptr,  ; 1: a Python function that raises, given a status and the address of a mailbox
  ptr,  ; 2: tests, each an index, a least and a greatest value, and whether it must be in between
  i64,  ; 3: their number
  ptr,  ; 4: the words of the frame after its header, each an index and a shift to the right
  i64,  ; 5: their number
  i64,  ; 6: elements in a block
  i64,  ; 7: the most blocks to run without the pool
  ptr,  ; 8: NativeEntry.start
  ptr   ; 9: NativeEntry.context, a %Program of the pool
}

@format.miss = internal constant [2 x i8] c"K\00"
@format.fail = internal constant [3 x i8] c"iK\00"

declare i32 @fetestexcept(i32)
declare i32 @feclearexcept(i32)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare void @Py_DecRef(ptr)

; Inactive lanes and both arms of a select set floating-point flags, and threads have their own. So
; the flags say nothing true, and are left as they were found, for NumPy's casts to use.
define i32 @loop(ptr %context, ptr %pointers, ptr %sizes, ptr %steps, ptr %unused) {
entry:
  %count = load i64, ptr %sizes
  %is_empty = icmp eq i64 %count, 0
  br i1 %is_empty, label %nothing, label %work
nothing:
  ret i32 0
work:
  %ufunc = load ptr, ptr %context
  %table.at = getelementptr i8, ptr %ufunc, i64 $UFUNC_DATA
  %table = load ptr, ptr %table.at
  %before = call i32 @fetestexcept(i32 -1)
  %status = call i32 @dispatch(ptr %table, ptr %pointers, ptr %sizes, ptr %steps, i64 %count)
  %after = call i32 @fetestexcept(i32 -1)
  %clear = xor i32 %before, -1
  %raised = and i32 %after, %clear
  %errors = and i32 %raised, $ERROR_FLAGS
  %is_clean = icmp eq i32 %errors, 0
  br i1 %is_clean, label %done, label %clean
clean:
  call i32 @feclearexcept(i32 %errors)
  br label %done
done:
  ret i32 %status
}

define internal i32 @dispatch(ptr %table, ptr %pointers, ptr %sizes, ptr %steps, i64 %count) {
entry:
  %operands = call i64 @word(ptr %table, i64 3)
  %size_count = call i64 @word(ptr %table, i64 4)
  %step_count = call i64 @word(ptr %table, i64 5)
  %first_step = add i64 %operands, %size_count
  %last = add i64 %first_step, %step_count
  %length = add i64 %last, 1
  %given = alloca i64, i64 %length
  call void @copy(ptr %pointers, ptr %given, i64 0, i64 %operands)
  call void @copy(ptr %sizes, ptr %given, i64 %operands, i64 %size_count)
  call void @copy(ptr %steps, ptr %given, i64 %first_step, i64 %step_count)
  ; The last word says whether the elements must be taken in order.
  %depends = call i1 @depends(ptr %table, ptr %pointers, ptr %steps, i64 %count)
  %order = zext i1 %depends to i64
  call void @set_word(ptr %given, i64 %last, i64 %order)
  br label %next
next:
  %link = phi ptr [%table, %entry], [%variant, %consider]
  %variant = load atomic ptr, ptr %link acquire, align 8
  %is_end = icmp eq ptr %variant, null
  br i1 %is_end, label %python, label %consider
consider:
  %fits = call i1 @fits(ptr %variant, ptr %given)
  br i1 %fits, label %launch, label %next
launch:
  %status = call i32 @launch(ptr %variant, ptr %given, i64 %count)
  %is_declined = icmp eq i32 %status, 1
  br i1 %is_declined, label %python, label %done
python:
  %gil = call i32 @PyGILState_Ensure()
  %miss = call ptr @pointer(ptr %table, i64 1)
  %result = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %miss, ptr @format.miss, ptr %given)
  %outcome = call i32 @leave_python(ptr %result, i32 %gil)
  br label %done
done:
  %returned = phi i32 [%status, %launch], [%outcome, %python]
  ret i32 %returned
}

; Whether an output shares memory with another operand, other than element for element, or with
; itself. NumPy asks that of a loop in `reduce` and `accumulate`, and for a shifted `out`.
define internal i1 @depends(ptr %table, ptr %pointers, ptr %steps, i64 %count) alwaysinline {
entry:
  %inputs = call i64 @word(ptr %table, i64 2)
  %operands = call i64 @word(ptr %table, i64 3)
  br label %output
output:
  %out = phi i64 [%inputs, %entry], [%next_out, %other]
  %next_out = add i64 %out, 1
  %is_over = icmp eq i64 %out, %operands
  br i1 %is_over, label %no, label %measure
measure:
  %span = call [4 x i64] @span(ptr %table, ptr %pointers, ptr %steps, i64 %count, i64 %out)
  %low = extractvalue [4 x i64] %span, 0
  %high = extractvalue [4 x i64] %span, 1
  %step = extractvalue [4 x i64] %span, 2
  %itemsize = extractvalue [4 x i64] %span, 3
  %distance = call i64 @llvm.abs.i64(i64 %step, i1 false)
  %repeats = icmp ult i64 %distance, %itemsize
  br i1 %repeats, label %yes, label %other
other:
  %in = phi i64 [0, %measure], [%next_in, %compare]
  %next_in = add i64 %in, 1
  %is_last = icmp eq i64 %in, %out
  br i1 %is_last, label %output, label %compare
compare:
  %its = call [4 x i64] @span(ptr %table, ptr %pointers, ptr %steps, i64 %count, i64 %in)
  %its_low = extractvalue [4 x i64] %its, 0
  %its_high = extractvalue [4 x i64] %its, 1
  %its_step = extractvalue [4 x i64] %its, 2
  %is_below = icmp ule i64 %its_high, %low
  %is_above = icmp uge i64 %its_low, %high
  %is_apart = or i1 %is_below, %is_above
  %same_low = icmp eq i64 %its_low, %low
  %same_high = icmp eq i64 %its_high, %high
  %same_step = icmp eq i64 %its_step, %step
  %same_span = and i1 %same_low, %same_high
  %is_same = and i1 %same_span, %same_step
  %is_safe = or i1 %is_apart, %is_same
  br i1 %is_safe, label %other, label %yes
yes:
  ret i1 true
no:
  ret i1 false
}

; An operand's lowest address, the one past its highest, its step and its item size.
define internal [4 x i64] @span(ptr %table, ptr %pointers, ptr %steps, i64 %count, i64 %operand)
    alwaysinline {
  %itemsizes = getelementptr %Table, ptr %table, i64 0, i32 6
  %itemsize = call i64 @word(ptr %itemsizes, i64 %operand)
  %first = call i64 @word(ptr %pointers, i64 %operand)
  %step = call i64 @word(ptr %steps, i64 %operand)
  %moves = sub i64 %count, 1
  %reach = mul i64 %moves, %step
  %last = add i64 %first, %reach
  %low = call i64 @llvm.umin.i64(i64 %first, i64 %last)
  %top = call i64 @llvm.umax.i64(i64 %first, i64 %last)
  %high = add i64 %top, %itemsize
  %one = insertvalue [4 x i64] poison, i64 %low, 0
  %two = insertvalue [4 x i64] %one, i64 %high, 1
  %three = insertvalue [4 x i64] %two, i64 %step, 2
  %four = insertvalue [4 x i64] %three, i64 %itemsize, 3
  ret [4 x i64] %four
}

define internal i1 @fits(ptr %variant, ptr %given) alwaysinline {
entry:
  %tests = call ptr @pointer(ptr %variant, i64 2)
  %count = call i64 @word(ptr %variant, i64 3)
  br label %next
next:
  %number = phi i64 [0, %entry], [%following, %test]
  %following = add i64 %number, 1
  %is_over = icmp eq i64 %number, %count
  br i1 %is_over, label %done, label %test
test:
  %row = getelementptr [4 x i64], ptr %tests, i64 %number
  %index = load i64, ptr %row
  %least = call i64 @word(ptr %row, i64 1)
  %most = call i64 @word(ptr %row, i64 2)
  %wanted = call i64 @word(ptr %row, i64 3)
  %value = call i64 @word(ptr %given, i64 %index)
  %above = icmp sge i64 %value, %least
  %below = icmp sle i64 %value, %most
  %between = and i1 %above, %below
  %found = zext i1 %between to i64
  %passes = icmp eq i64 %found, %wanted
  br i1 %passes, label %next, label %done
done:
  ret i1 %is_over
}

; Gives 0; or -1, with an exception set; or 1, having done nothing, if the pool must first hire.
define internal i32 @launch(ptr %variant, ptr %given, i64 %count) {
entry:
  %scratch = alloca i8, i64 $SCRATCH_BYTES, align 64
  %sources = call ptr @pointer(ptr %variant, i64 4)
  %words = call i64 @word(ptr %variant, i64 5)
  %length = add i64 %words, $HEADER_WORDS
  %frame = alloca i64, i64 %length
  %block = call i64 @word(ptr %variant, i64 6)
  %last = sub i64 %count, 1
  %last_block = udiv i64 %last, %block
  %blocks = add i64 %last_block, 1
  call void @llvm.memset.p0.i64(ptr %frame, i8 0, i64 $HEADER_BYTES, i1 false)
  call void @set_word(ptr %frame, i64 0, i64 %blocks)
  call void @set_word(ptr %frame, i64 1, i64 1)
  call void @set_word(ptr %frame, i64 2, i64 1)
  br label %next
next:
  %number = phi i64 [0, %entry], [%following, %fill]
  %following = add i64 %number, 1
  %is_full = icmp eq i64 %number, %words
  br i1 %is_full, label %choose, label %fill
fill:
  %row = getelementptr [2 x i64], ptr %sources, i64 %number
  %index = load i64, ptr %row
  %shift = call i64 @word(ptr %row, i64 1)
  %value = call i64 @word(ptr %given, i64 %index)
  %shifted = ashr i64 %value, %shift
  %place = add i64 %number, $HEADER_WORDS
  call void @set_word(ptr %frame, i64 %place, i64 %shifted)
  br label %next
choose:
  %program = call ptr @pointer(ptr %variant, i64 9)
  %most = call i64 @word(ptr %variant, i64 7)
  %is_short = icmp ule i64 %blocks, %most
  br i1 %is_short, label %here, label %pool
here:
  %code = load ptr, ptr %program
  %mailbox_words = call i64 @word(ptr %program, i64 3)
  %mailbox = alloca i64, i64 %mailbox_words, align 16
  store i64 0, ptr %mailbox
  %mailbox.at = getelementptr ptr, ptr %frame, i64 $MAILBOX
  store ptr %mailbox, ptr %mailbox.at
  call void %code(ptr %frame, i64 0, i64 %blocks, ptr %scratch)
  %site = load i32, ptr %mailbox
  %succeeded = icmp eq i32 %site, 0
  br i1 %succeeded, label %success, label %failed_here
success:
  ret i32 0
failed_here:
  %taken = call i32 @PyGILState_Ensure()
  br label %raise
pool:  ; which is entered with the GIL, and releases it
  %held = call i32 @PyGILState_Ensure()
  %start = call ptr @pointer(ptr %variant, i64 8)
  %started = call i32 %start(ptr %program, ptr %frame, ptr null)
  switch i32 %started, label %raise [i32 0, label %release  i32 $DECLINED, label %release]
release:
  call void @PyGILState_Release(i32 %held)
  %is_declined = icmp ne i32 %started, 0
  %declined = zext i1 %is_declined to i32
  ret i32 %declined
raise:
  %gil = phi i32 [%taken, %failed_here], [%held, %pool]
  %status = phi i32 [0, %failed_here], [%started, %pool]
  %box = phi ptr [%mailbox, %failed_here], [null, %pool]
  %fail = call ptr @pointer(ptr %variant, i64 1)
  %result = call ptr (ptr, ptr, ...)
    @PyObject_CallFunction(ptr %fail, ptr @format.fail, i32 %status, ptr %box)
  %outcome = call i32 @leave_python(ptr %result, i32 %gil)
  ret i32 %outcome
}

; Puts a variant, with all that was written to it, where other threads will find it.
define void @publish(ptr %link, ptr %variant) {
  store atomic ptr %variant, ptr %link release, align 8
  ret void
}

define internal i32 @leave_python(ptr %result, i32 %gil) alwaysinline {
  %has_raised = icmp eq ptr %result, null
  call void @Py_DecRef(ptr %result)
  call void @PyGILState_Release(i32 %gil)
  %status = sext i1 %has_raised to i32
  ret i32 %status
}

define internal void @copy(ptr %from, ptr %to, i64 %offset, i64 %count) alwaysinline {
  %start = getelementptr i64, ptr %to, i64 %offset
  %bytes = shl i64 %count, 3
  call void @llvm.memcpy.p0.p0.i64(ptr %start, ptr %from, i64 %bytes, i1 false)
  ret void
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

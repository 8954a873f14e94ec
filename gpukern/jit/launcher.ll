; The native launcher: one METH_FASTCALL function for every kernel, driven by tables.
;
; A *plan* describes launches that one program accepts. Its steps read the call's objects into
; registers, test them and build the frame. If a step fails the next plan is tried, and after the
; last the call goes to Python. So nothing here reports an error, or needs to know every case.
;
; A step is `i1 step(ptr in, ptr out, a, b, c, d)`: two registers and four constants. A register is
; a 64-bit word, which holds a number or an object. launcher.py fills in the names after a dollar
; sign, and plans.py makes the plans.

%Plan = type {
  i64,  ; 0: positional arguments, the launch's configuration among them
  i64,  ; 1: all arguments
  i64,  ; 2: registers that come to own a reference
  ptr,  ; 3: NativeEntry.start
  ptr,  ; 4: NativeEntry.context
  [0 x %Row]  ; up to one with no step
}
%Row = type { ptr, i64, i64, i64, i64, i64, i64 }  ; step, in, out, a, b, c, d

@format.int = internal constant [2 x i8] c"i\00"

@PyLong_Type = external global i8
@PyTuple_Type = external global i8
@_Py_NoneStruct = external global i8

declare i32 @PyContextVar_Get(ptr, ptr, ptr)
declare ptr @PyDict_GetItemWithError(ptr, ptr)
declare void @PyErr_Clear()
declare i32 @PyErr_ExceptionMatches(ptr)
declare ptr @PyErr_Occurred()
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare ptr @PyObject_CallNoArgs(ptr)
declare ptr @PyObject_GetAttr(ptr, ptr)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)
@PyExc_Exception = external global ptr

; `table` is the list [function for a miss, tuple of plans]. A plan is the tuple
; (bytes of a %Plan, function that raises for a status, the objects that it points to). One that
; starts with @forward has in the middle the function that takes the call instead.
define ptr @launch(ptr %table, ptr %arguments, i64 %positional, ptr %names) {
entry:
  %registers = alloca i64, i64 $REGISTERS, align 16
  %has_names = icmp ne ptr %names, null
  br i1 %has_names, label %count_names, label %begin
count_names:
  %named = call i64 @word_at(ptr %names, i64 $LENGTH)
  br label %begin
begin:
  %keywords = phi i64 [0, %entry], [%named, %count_names]
  %count = add i64 %positional, %keywords
  %entries = call ptr @pointer_at(ptr %table, i64 $LIST_ITEMS)
  ; Another thread may replace the plans while this one runs a kernel without the GIL.
  %plans = call ptr @pointer_at(ptr %entries, i64 8)
  call void @Py_IncRef(ptr %plans)
  %length = call i64 @word_at(ptr %plans, i64 $LENGTH)
  %items = getelementptr i8, ptr %plans, i64 $TUPLE_ITEMS
  br label %next
next:
  %position = phi i64 [0, %begin], [%following, %consider], [%following, %missed]
  %following = add i64 %position, 1
  %any_left = icmp ult i64 %position, %length
  br i1 %any_left, label %consider, label %python
consider:
  %item.at = getelementptr ptr, ptr %items, i64 %position
  %item = load ptr, ptr %item.at
  %parts = getelementptr i8, ptr %item, i64 $TUPLE_ITEMS
  %bytes = load ptr, ptr %parts
  %plan = getelementptr i8, ptr %bytes, i64 $BYTES_DATA
  %plan_positional = load i64, ptr %plan
  %plan_count = call i64 @word_at(ptr %plan, i64 8)
  %same_positional = icmp eq i64 %positional, %plan_positional
  %same_count = icmp eq i64 %count, %plan_count
  %same_call = and i1 %same_positional, %same_count
  br i1 %same_call, label %attempt, label %next
attempt:
  %names.at = getelementptr ptr, ptr %registers, i64 $NAMES
  store ptr %names, ptr %names.at
  %arguments.at = getelementptr ptr, ptr %registers, i64 $ARGUMENTS
  call void @copy(ptr %arguments, ptr %arguments.at, i64 %count)
  %status = call i32 @attempt(ptr %plan, ptr %registers)
  switch i32 %status, label %failed
    [i32 0, label %succeeded  i32 $DECLINED, label %missed  i32 -2, label %forwarded]
missed:  ; A step may have run Python code that raised. Only the likes of Ctrl-C end the launch.
  %is_fatal = call i1 @keep_only_fatal_error()
  br i1 %is_fatal, label %done, label %next
succeeded:
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  br label %done
failed:
  %fail = call ptr @pointer_at(ptr %parts, i64 8)
  %raised = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %fail, ptr @format.int, i32 %status)
  br label %done
forwarded:
  %taker.at = getelementptr ptr, ptr %parts, i64 1
  br label %python
python:
  %callee.at = phi ptr [%entries, %next], [%taker.at, %forwarded]
  %callee = load ptr, ptr %callee.at
  %returned = call ptr @PyObject_Vectorcall(ptr %callee, ptr %arguments, i64 %positional, ptr %names)
  br label %done
done:
  %result = phi ptr
    [null, %missed], [@_Py_NoneStruct, %succeeded], [%raised, %failed], [%returned, %python]
  call void @Py_DecRef(ptr %plans)
  ret ptr %result
}

define i32 @forward(ptr %context, ptr %frame, ptr %queue) {
  ret i32 -2
}

; Runs the steps of a plan and, if all pass, starts the program. Gives the status of a NativeEntry.
define internal i32 @attempt(ptr %plan, ptr %registers) alwaysinline {
entry:
  %owned = call i64 @word_at(ptr %plan, i64 16)
  %references = getelementptr ptr, ptr %registers, i64 $OWNED
  %frame = getelementptr i64, ptr %registers, i64 $FRAME
  %queue.at = getelementptr ptr, ptr %registers, i64 $QUEUE
  %rows = getelementptr %Plan, ptr %plan, i64 0, i32 5
  call void @llvm.memset.p0.i64(ptr %frame, i8 0, i64 $HEADER_BYTES, i1 false)
  store ptr null, ptr %queue.at
  %owns_any = icmp ne i64 %owned, 0
  br i1 %owns_any, label %clear, label %next
clear:
  %owned_bytes = shl i64 %owned, 3
  call void @llvm.memset.p0.i64(ptr %references, i8 0, i64 %owned_bytes, i1 false)
  br label %next
next:
  %row = phi ptr [%rows, %entry], [%rows, %clear], [%following, %run]
  %step = load ptr, ptr %row
  %is_end = icmp eq ptr %step, null
  br i1 %is_end, label %start, label %run
run:
  %fields = load %Row, ptr %row
  %in.number = extractvalue %Row %fields, 1
  %out.number = extractvalue %Row %fields, 2
  %a = extractvalue %Row %fields, 3
  %b = extractvalue %Row %fields, 4
  %c = extractvalue %Row %fields, 5
  %d = extractvalue %Row %fields, 6
  %in = getelementptr i64, ptr %registers, i64 %in.number
  %out = getelementptr i64, ptr %registers, i64 %out.number
  %passed = call i1 %step(ptr %in, ptr %out, i64 %a, i64 %b, i64 %c, i64 %d)
  %following = getelementptr %Row, ptr %row, i64 1
  br i1 %passed, label %next, label %release
start:
  %entry_point = call ptr @pointer_at(ptr %plan, i64 24)
  %context = call ptr @pointer_at(ptr %plan, i64 32)
  %queue = load ptr, ptr %queue.at
  %started = call i32 %entry_point(ptr %context, ptr %frame, ptr %queue)
  br label %release
release:
  %status = phi i32 [$DECLINED, %run], [%started, %start], [%status, %drop]
  %index = phi i64 [0, %run], [0, %start], [%next_index, %drop]
  %more = icmp ult i64 %index, %owned
  br i1 %more, label %drop, label %done
drop:
  %reference.at = getelementptr ptr, ptr %references, i64 %index
  %reference = load ptr, ptr %reference.at
  call void @Py_DecRef(ptr %reference)
  %next_index = add i64 %index, 1
  br label %release
done:
  ret i32 %status
}

define internal i1 @keep_only_fatal_error() alwaysinline {
entry:
  %error = call ptr @PyErr_Occurred()
  %is_clear = icmp eq ptr %error, null
  br i1 %is_clear, label %none, label %look
look:
  %exception = load ptr, ptr @PyExc_Exception
  %matches = call i32 @PyErr_ExceptionMatches(ptr %exception)
  %is_ordinary = icmp ne i32 %matches, 0
  br i1 %is_ordinary, label %clear, label %fatal
clear:
  call void @PyErr_Clear()
  br label %none
none:
  ret i1 false
fatal:
  ret i1 true
}

;; Steps on words

define i1 @put(ptr %in, ptr %out, i64 %value) {
  store i64 %value, ptr %out
  ret i1 true
}

define i1 @between(ptr %in, ptr %out, i64 %least, i64 %most) alwaysinline {
  %value = load i64, ptr %in
  %above = icmp sge i64 %value, %least
  %below = icmp sle i64 %value, %most
  %result = and i1 %above, %below
  ret i1 %result
}

define i1 @scale(ptr %in, ptr %out, i64 %factor) {
  %value = load i64, ptr %in
  %product = mul i64 %value, %factor
  store i64 %product, ptr %out
  ret i1 true
}

; The bits of a float64, rounded to those of a float32.
define i1 @narrow(ptr %in, ptr %out) {
  %wide = load double, ptr %in
  %rounded = fptrunc double %wide to float
  %bits = bitcast float %rounded to i32
  %word = zext i32 %bits to i64
  store i64 %word, ptr %out
  ret i1 true
}

; Whether a sum of products of registers is at least zero, with no overflow on the way. Each of the
; terms is a coefficient, a count, and so many register numbers.
define i1 @inequality(ptr %registers, ptr %out, ptr %terms, i64 %words) {
entry:
  %end = getelementptr i64, ptr %terms, i64 %words
  br label %term
term:
  %at = phi ptr [%terms, %entry], [%term_end, %add]
  %sum = phi i64 [0, %entry], [%new_sum, %add]
  %is_last = icmp eq ptr %at, %end
  br i1 %is_last, label %done, label %open
open:
  %coefficient = load i64, ptr %at
  %count = call i64 @word_at(ptr %at, i64 8)
  %factors = getelementptr i64, ptr %at, i64 2
  %term_end = getelementptr i64, ptr %factors, i64 %count
  br label %factor
factor:
  %factor.at = phi ptr [%factors, %open], [%next_factor, %multiply]
  %product = phi i64 [%coefficient, %open], [%new_product, %multiply]
  %is_complete = icmp eq ptr %factor.at, %term_end
  br i1 %is_complete, label %add, label %multiply
multiply:
  %number = load i64, ptr %factor.at
  %value.at = getelementptr i64, ptr %registers, i64 %number
  %value = load i64, ptr %value.at
  %multiplied = call { i64, i1 } @llvm.smul.with.overflow.i64(i64 %product, i64 %value)
  %new_product = extractvalue { i64, i1 } %multiplied, 0
  %product_overflows = extractvalue { i64, i1 } %multiplied, 1
  %next_factor = getelementptr i64, ptr %factor.at, i64 1
  br i1 %product_overflows, label %no, label %factor
add:
  %added = call { i64, i1 } @llvm.sadd.with.overflow.i64(i64 %sum, i64 %product)
  %new_sum = extractvalue { i64, i1 } %added, 0
  %sum_overflows = extractvalue { i64, i1 } %added, 1
  br i1 %sum_overflows, label %no, label %term
done:
  %holds = icmp sge i64 %sum, 0
  ret i1 %holds
no:
  ret i1 false
}

; Whether two spans of bytes, each a start and an end, are clear of each other.
define i1 @apart(ptr %first, ptr %second) {
  %first_start = load i64, ptr %first
  %first_end = call i64 @word_at(ptr %first, i64 8)
  %second_start = load i64, ptr %second
  %second_end = call i64 @word_at(ptr %second, i64 8)
  %is_after = icmp uge i64 %first_start, %second_end
  %is_before = icmp uge i64 %second_start, %first_end
  %result = or i1 %is_after, %is_before
  ret i1 %result
}

; Multiplies `out` by the number of tiles of some length that cover the extent `in`.
define i1 @tiles(ptr %in, ptr %out, i64 %length) {
  %extent = load i64, ptr %in
  %so_far = load i64, ptr %out
  %slack = sub i64 %length, 1
  %padded = add i64 %extent, %slack
  %count = udiv i64 %padded, %length
  %multiplied = call { i64, i1 } @llvm.smul.with.overflow.i64(i64 %so_far, i64 %count)
  %product = extractvalue { i64, i1 } %multiplied, 0
  %overflows = extractvalue { i64, i1 } %multiplied, 1
  store i64 %product, ptr %out
  %result = xor i1 %overflows, true
  ret i1 %result
}

; Turns an array's address, extents and strides in bytes into its frame words, and puts its span in
; `out`. `spec` is: rank, itemsize, alignment, and then what the code was compiled for: whether it
; is aligned, its unit axis or -1, log2 of its unit, and the bound on its extents and its reach.
define i1 @layout(ptr %words, ptr %out, ptr %spec) {
entry:
  %fields = load [7 x i64], ptr %spec
  %rank = extractvalue [7 x i64] %fields, 0
  %itemsize = extractvalue [7 x i64] %fields, 1
  %alignment = extractvalue [7 x i64] %fields, 2
  %wants_aligned = extractvalue [7 x i64] %fields, 3
  %wanted_axis = extractvalue [7 x i64] %fields, 4
  %shift = extractvalue [7 x i64] %fields, 5
  %bound = extractvalue [7 x i64] %fields, 6
  %address = load i64, ptr %words
  %extents = getelementptr i64, ptr %words, i64 1
  %strides = getelementptr i64, ptr %extents, i64 %rank
  %last_axis = sub i64 %rank, 1
  br label %next
next:
  %axis = phi i64 [0, %entry], [%next_axis, %measure]
  %bits = phi i64 [%address, %entry], [%new_bits, %measure]
  %low = phi i64 [0, %entry], [%new_low, %measure]
  %high = phi i64 [0, %entry], [%new_high, %measure]
  %unit_axis = phi i64 [-1, %entry], [%new_unit_axis, %measure]
  %is_empty = phi i1 [false, %entry], [%now_empty, %measure]
  %more = icmp ult i64 %axis, %rank
  br i1 %more, label %measure, label %judge
measure:
  %extent.at = getelementptr i64, ptr %extents, i64 %axis
  %stride.at = getelementptr i64, ptr %strides, i64 %axis
  %extent = load i64, ptr %extent.at
  %given = load i64, ptr %stride.at
  %is_used = icmp ugt i64 %extent, 1
  %stride = select i1 %is_used, i64 %given, i64 %itemsize
  %in_units = ashr i64 %stride, %shift
  store i64 %in_units, ptr %stride.at
  %new_bits = or i64 %bits, %stride
  %steps = call i64 @llvm.usub.sat.i64(i64 %extent, i64 1)
  %distance = mul i64 %steps, %stride
  %down = call i64 @llvm.smin.i64(i64 %distance, i64 0)
  %up = call i64 @llvm.smax.i64(i64 %distance, i64 0)
  %new_low = add i64 %low, %down
  %new_high = add i64 %high, %up
  %is_first = icmp eq i64 %axis, 0
  %is_last = icmp eq i64 %axis, %last_axis
  %is_outer = or i1 %is_first, %is_last
  %is_one_element = icmp eq i64 %stride, %itemsize
  %is_unit = and i1 %is_outer, %is_one_element
  %new_unit_axis = select i1 %is_unit, i64 %axis, i64 %unit_axis
  %is_zero = icmp eq i64 %extent, 0
  %now_empty = or i1 %is_empty, %is_zero
  %next_axis = add i64 %axis, 1
  %is_bounded = icmp ule i64 %extent, %bound
  br i1 %is_bounded, label %next, label %no
judge:
  %start = add i64 %address, %low
  %last = add i64 %address, %high
  %end = add i64 %last, %itemsize
  %end_or_none = select i1 %is_empty, i64 0, i64 %end
  %end.at = getelementptr i64, ptr %out, i64 1
  store i64 %start, ptr %out
  store i64 %end_or_none, ptr %end.at
  %mask = sub i64 %alignment, 1
  %stray = and i64 %bits, %mask
  %is_aligned = icmp eq i64 %stray, 0
  %must_be_aligned = icmp ne i64 %wants_aligned, 0
  %same_alignment = icmp eq i1 %is_aligned, %must_be_aligned
  %same_axis = icmp eq i64 %unit_axis, %wanted_axis
  %reach_bytes = sub i64 %high, %low
  %reach = lshr i64 %reach_bytes, %shift
  %is_near = icmp ule i64 %reach, %bound
  %same_layout = and i1 %same_alignment, %same_axis
  %result = and i1 %same_layout, %is_near
  ret i1 %result
no:
  ret i1 false
}

;; Helpers, which launcher_objects.ll shares

define internal void @copy(ptr %from, ptr %to, i64 %count) alwaysinline {
entry:
  br label %next
next:
  %index = phi i64 [0, %entry], [%following, %move]
  %more = icmp ult i64 %index, %count
  br i1 %more, label %move, label %done
move:
  %from.at = getelementptr i64, ptr %from, i64 %index
  %to.at = getelementptr i64, ptr %to, i64 %index
  %value = load i64, ptr %from.at
  store i64 %value, ptr %to.at
  %following = add i64 %index, 1
  br label %next
done:
  ret void
}

define internal i64 @word_at(ptr %base, i64 %bytes) alwaysinline {
  %at = getelementptr i8, ptr %base, i64 %bytes
  %value = load i64, ptr %at
  ret i64 %value
}

define internal ptr @pointer_at(ptr %base, i64 %bytes) alwaysinline {
  %at = getelementptr i8, ptr %base, i64 %bytes
  %value = load ptr, ptr %at
  ret ptr %value
}

; The steps of launcher.ll that read Python objects. Those that give an object give a borrowed one,
; except @attribute, @call and @apply, whose `out` must be a register that owns a reference.

declare i32 @PySet_Contains(ptr, ptr)
declare i64 @PyType_GetFlags(ptr)

define i1 @has_type(ptr %in, ptr %out, ptr %type) alwaysinline {
  %object = load ptr, ptr %in
  %actual = call ptr @pointer_at(ptr %object, i64 $TYPE)
  %result = icmp eq ptr %actual, %type
  ret i1 %result
}

define i1 @equals(ptr %in, ptr %out, ptr %expected) alwaysinline {
entry:
  %object = load ptr, ptr %in
  %is_same = icmp eq ptr %object, %expected
  br i1 %is_same, label %done, label %compare
compare:
  %answer = call i32 @PyObject_RichCompareBool(ptr %object, ptr %expected, i32 2)  ; Py_EQ
  %is_equal = icmp eq i32 %answer, 1
  br label %done
done:
  %result = phi i1 [true, %entry], [%is_equal, %compare]
  ret i1 %result
}

; Whether a dictionary has this very object under a key or, for null, nothing.
define i1 @holds(ptr %in, ptr %out, ptr %dictionary, ptr %key, ptr %expected) {
  %found = call ptr @PyDict_GetItemWithError(ptr %dictionary, ptr %key)
  %result = icmp eq ptr %found, %expected
  ret i1 %result
}

; Whether the set `in` has the object in the second register.
define i1 @contains(ptr %in, ptr %key.at) {
  %set = load ptr, ptr %in
  %key = load ptr, ptr %key.at
  %answer = call i32 @PySet_Contains(ptr %set, ptr %key)
  %result = icmp eq i32 %answer, 1
  ret i1 %result
}

define i1 @cell_holds(ptr %in, ptr %out, ptr %cell, ptr %expected) {
  %found = call ptr @pointer_at(ptr %cell, i64 $CELL_CONTENTS)
  %result = icmp eq ptr %found, %expected
  ret i1 %result
}

define i1 @context_holds(ptr %in, ptr %out, ptr %variable, ptr %expected) {
  %found.at = alloca ptr
  store ptr null, ptr %found.at
  call i32 @PyContextVar_Get(ptr %variable, ptr null, ptr %found.at)
  %found = load ptr, ptr %found.at
  call void @Py_DecRef(ptr %found)
  %result = icmp eq ptr %found, %expected
  ret i1 %result
}

define i1 @attribute(ptr %in, ptr %out, ptr %name) {
  %object = load ptr, ptr %in
  %value = call ptr @PyObject_GetAttr(ptr %object, ptr %name)
  store ptr %value, ptr %out
  %result = icmp ne ptr %value, null
  ret i1 %result
}

define i1 @call(ptr %in, ptr %out, ptr %function) {
  %value = call ptr @PyObject_CallNoArgs(ptr %function)
  store ptr %value, ptr %out
  %result = icmp ne ptr %value, null
  ret i1 %result
}

define i1 @apply(ptr %in, ptr %out, ptr %function) {
  %value = call ptr @PyObject_Vectorcall(ptr %function, ptr %in, i64 1, ptr null)
  store ptr %value, ptr %out
  %result = icmp ne ptr %value, null
  ret i1 %result
}

; Subclasses count, for the sake of torch.Size.
define internal i1 @is_tuple(ptr %in) alwaysinline {
entry:
  %object = load ptr, ptr %in
  %type = call ptr @pointer_at(ptr %object, i64 $TYPE)
  %is_plain = icmp eq ptr %type, @PyTuple_Type
  %is_integer = icmp eq ptr %type, @PyLong_Type
  %is_common = or i1 %is_plain, %is_integer
  br i1 %is_common, label %common, label %rare
common:
  ret i1 %is_plain
rare:
  %flags = call i64 @PyType_GetFlags(ptr %type)
  %flag = and i64 %flags, u0x4000000  ; Py_TPFLAGS_TUPLE_SUBCLASS
  %result = icmp ne i64 %flag, 0
  ret i1 %result
}

; The items of a tuple of exactly this type and length.
define i1 @unpack(ptr %in, ptr %out, ptr %type, i64 %count) {
entry:
  %tuple = load ptr, ptr %in
  %is_tuple = call i1 @has_type(ptr %in, ptr null, ptr %type)
  br i1 %is_tuple, label %measure, label %no
measure:
  %length = call i64 @word_at(ptr %tuple, i64 $LENGTH)
  %fits = icmp eq i64 %length, %count
  br i1 %fits, label %take, label %no
take:
  %items = getelementptr i8, ptr %tuple, i64 $TUPLE_ITEMS
  call void @copy(ptr %items, ptr %out, i64 %count)
  ret i1 true
no:
  ret i1 false
}

; The value of a Python int, or of a subclass such as bool, if it fits in 64 bits.
define i1 @integer(ptr %in, ptr %out, ptr %type) {
entry:
  %overflow.at = alloca i32
  %is_integer = call i1 @has_type(ptr %in, ptr null, ptr %type)
  br i1 %is_integer, label %read, label %no
read:
  %object = load ptr, ptr %in
  %value = call i64 @PyLong_AsLongLongAndOverflow(ptr %object, ptr %overflow.at)
  store i64 %value, ptr %out
  %overflow = load i32, ptr %overflow.at
  %fits = icmp eq i32 %overflow, 0
  ret i1 %fits
no:
  ret i1 false
}

; Some bytes of a Python float or complex or of a NumPy scalar, with their top `sign_bits` extended.
define i1 @number(ptr %in, ptr %out, ptr %type, i64 %offset, i64 %bytes, i64 %sign_bits) {
entry:
  %is_number = call i1 @has_type(ptr %in, ptr null, ptr %type)
  br i1 %is_number, label %read, label %no
read:
  %object = load ptr, ptr %in
  %at = getelementptr i8, ptr %object, i64 %offset
  store i64 0, ptr %out
  call void @llvm.memcpy.p0.p0.i64(ptr %out, ptr %at, i64 %bytes, i1 false)
  %bits = load i64, ptr %out
  %raised = shl i64 %bits, %sign_bits
  %value = ashr i64 %raised, %sign_bits
  store i64 %value, ptr %out
  ret i1 true
no:
  ret i1 false
}

; An integer, or a tuple of `fewest` to `most` of them, padded with ones to `most`. An integer is a
; Python int or an `int64`. `bounds` has the least and the greatest value of each.
define i1 @sizes(ptr %in, ptr %out, i64 %fewest, i64 %most, ptr %bounds, ptr %int64) {
entry:
  %is_tuple = call i1 @is_tuple(ptr %in)
  br i1 %is_tuple, label %tuple, label %count
tuple:
  %object = load ptr, ptr %in
  %tuple_length = call i64 @word_at(ptr %object, i64 $LENGTH)
  %tuple_items = getelementptr i8, ptr %object, i64 $TUPLE_ITEMS
  br label %count
count:
  %length = phi i64 [1, %entry], [%tuple_length, %tuple]
  %items = phi ptr [%in, %entry], [%tuple_items, %tuple]
  %has_enough = icmp uge i64 %length, %fewest
  %has_room = icmp ule i64 %length, %most
  %fits = and i1 %has_enough, %has_room
  br i1 %fits, label %next, label %no
next:
  %axis = phi i64 [0, %count], [%next_axis, %bound]
  %more = icmp ult i64 %axis, %most
  br i1 %more, label %pad, label %yes
pad:
  %item.at = getelementptr ptr, ptr %items, i64 %axis
  %size.at = getelementptr i64, ptr %out, i64 %axis
  store i64 1, ptr %size.at
  %is_given = icmp ult i64 %axis, %length
  br i1 %is_given, label %python, label %bound
python:
  %is_python = call i1 @integer(ptr %item.at, ptr %size.at, ptr @PyLong_Type)
  br i1 %is_python, label %bound, label %numpy
numpy:
  %is_numpy = call i1 @number(ptr %item.at, ptr %size.at, ptr %int64, i64 $NUMBER, i64 8, i64 0)
  br i1 %is_numpy, label %bound, label %no
bound:
  %pair = getelementptr [2 x i64], ptr %bounds, i64 %axis
  %least = load i64, ptr %pair
  %greatest = call i64 @word_at(ptr %pair, i64 8)
  %is_within = call i1 @between(ptr %size.at, ptr null, i64 %least, i64 %greatest)
  %next_axis = add i64 %axis, 1
  br i1 %is_within, label %next, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

; The address, extents and strides of a NumPy array. If it must be writable, `flag_mask` has
; WRITEABLE, which must be set, and the flag with which NumPy marks a broadcast result.
define i1 @ndarray(ptr %in, ptr %out, ptr %type, ptr %dtype, i64 %rank, i64 %flag_mask) {
entry:
  %is_array = call i1 @has_type(ptr %in, ptr null, ptr %type)
  br i1 %is_array, label %element, label %no
element:
  %array = load ptr, ptr %in
  %dtype.at = getelementptr i8, ptr %array, i64 $ARRAY_DTYPE
  %same_dtype = call i1 @equals(ptr %dtype.at, ptr null, ptr %dtype)
  br i1 %same_dtype, label %look, label %no
look:
  %rank.at = getelementptr i8, ptr %array, i64 $ARRAY_RANK
  %flags.at = getelementptr i8, ptr %array, i64 $ARRAY_FLAGS
  %short_rank = load i32, ptr %rank.at
  %short_flags = load i32, ptr %flags.at
  %actual_rank = zext i32 %short_rank to i64
  %flags = zext i32 %short_flags to i64
  %masked = and i64 %flags, %flag_mask
  %wanted = and i64 %flag_mask, $WRITEABLE
  %same_rank = icmp eq i64 %actual_rank, %rank
  %may_write = icmp eq i64 %masked, %wanted
  %fits = and i1 %same_rank, %may_write
  br i1 %fits, label %take, label %no
take:
  %address = call i64 @word_at(ptr %array, i64 $ARRAY_DATA)
  %shape = call ptr @pointer_at(ptr %array, i64 $ARRAY_SHAPE)
  %strides = call ptr @pointer_at(ptr %array, i64 $ARRAY_STRIDES)
  %extents.at = getelementptr i64, ptr %out, i64 1
  %strides.at = getelementptr i64, ptr %extents.at, i64 %rank
  store i64 %address, ptr %out
  call void @copy(ptr %shape, ptr %extents.at, i64 %rank)
  call void @copy(ptr %strides, ptr %strides.at, i64 %rank)
  ret i1 true
no:
  ret i1 false
}

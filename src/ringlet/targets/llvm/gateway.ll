; The passage between Python and the driver. runtime/gateway.py and watch.py fill the records.

; The word before a job's regions points to this. 0 @ringlet_poll, for kernels to call,
; 1 when Python was last asked, 2 the state of its thread, 3 a callable that raises to stop the
; inference, 4 PyObject_CallNoArgs, 5 Py_DecRef, 6 PyEval_SaveThread, 7 PyEval_RestoreThread.
%Watch = type { ptr, i64, ptr, ptr, ptr, ptr, ptr, ptr }

; NumPy's array: 1 type, 2 data, 3 rank, 4 shape, 7 element type, 8 flags.
%Array = type { i64, ptr, ptr, i32, ptr, ptr, ptr, ptr, i32 }

; 0 status, 1 job, 2 the first input's region, 3 the type of arrays, 4 input count, 5 output count,
; 6 for each input its element type, rank and sizes, 7 for each output a callable that makes it,
; 8 a callable that declines, 9 one that raises the failure, 10 PyObject_CallNoArgs, 11 PyList_New,
; 12 PyList_SetItem, 13 Py_DecRef.
%Gateway = type { i64, ptr, ptr, ptr, i64, i64, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr }

define internal ptr @watch_of(ptr %job) #0 {
  %regions.at = getelementptr %Job, ptr %job, i64 0, i32 5
  %regions = load ptr, ptr %regions.at
  %watch.at = getelementptr ptr, ptr %regions, i64 -1
  %watch = load ptr, ptr %watch.at
  ret ptr %watch
}

; Calls a function of the driver. If that gives -1, an exception is set.
define i64 @ringlet_without_gil(ptr %function, ptr %job) #0 {
  %watch = call ptr @watch_of(ptr %job)
  %record = load %Watch, ptr %watch
  %leave_python = extractvalue %Watch %record, 6
  %enter_python = extractvalue %Watch %record, 7
  %thread = call ptr %leave_python()
  %thread.at = getelementptr %Watch, ptr %watch, i64 0, i32 2
  store ptr %thread, ptr %thread.at
  %status = call i64 %function(ptr %job)
  call void %enter_python(ptr %thread)
  ret i64 %status
}

; Whether to go on. Now and then it calls into Python, which runs the handlers of signals.
define i1 @ringlet_poll(ptr %watch) #0 {
entry:
  %asked.at = getelementptr %Watch, ptr %watch, i64 0, i32 1
  %asked = load i64, ptr %asked.at
  %now = call i64 @ticks()
  %waited = sub i64 %now, %asked
  %moment = call i64 @ticks_per_moment()
  %is_due = icmp ugt i64 %waited, %moment
  br i1 %is_due, label %ask, label %yes
yes:
  ret i1 true
ask:
  %record = load %Watch, ptr %watch
  %thread = extractvalue %Watch %record, 2
  %check = extractvalue %Watch %record, 3
  %call = extractvalue %Watch %record, 4
  %release = extractvalue %Watch %record, 5
  %leave_python = extractvalue %Watch %record, 6
  %enter_python = extractvalue %Watch %record, 7
  call void %enter_python(ptr %thread)
  %answer = call ptr %call(ptr %check)
  call void %release(ptr %answer)
  call ptr %leave_python()
  %later = call i64 @ticks()
  store i64 %later, ptr %asked.at
  %goes_on = icmp ne ptr %answer, null
  ret i1 %goes_on
}

; Whether an array is contiguous and aligned, and has the form that is described.
define internal i1 @has_form(ptr %array, ptr %form) #0 {
entry:
  %fields = load %Array, ptr %array
  %rank.32 = extractvalue %Array %fields, 3
  %rank = sext i32 %rank.32 to i64
  %shape = extractvalue %Array %fields, 4
  %element = extractvalue %Array %fields, 7
  %flags = extractvalue %Array %fields, 8
  %wanted = load { ptr, i64 }, ptr %form
  %wanted.element = extractvalue { ptr, i64 } %wanted, 0
  %wanted.rank = extractvalue { ptr, i64 } %wanted, 1
  %wanted.shape = getelementptr i64, ptr %form, i64 2
  %layout = and i32 %flags, 257
  %is_dense = icmp eq i32 %layout, 257
  %same.element = icmp eq ptr %element, %wanted.element
  %same.rank = icmp eq i64 %rank, %wanted.rank
  %same.kind = and i1 %same.element, %same.rank
  %may_fit = and i1 %same.kind, %is_dense
  br i1 %may_fit, label %test, label %no
test:
  %axis = phi i64 [0, %entry], [%following, %compare]
  %has_more = icmp ult i64 %axis, %rank
  br i1 %has_more, label %compare, label %yes
compare:
  %size.at = getelementptr i64, ptr %shape, i64 %axis
  %wanted.size.at = getelementptr i64, ptr %wanted.shape, i64 %axis
  %size = load i64, ptr %size.at
  %wanted.size = load i64, ptr %wanted.size.at
  %following = add i64 %axis, 1
  %same.size = icmp eq i64 %size, %wanted.size
  br i1 %same.size, label %test, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

define internal ptr @data_of(ptr %array) #0 {
  %data.at = getelementptr %Array, ptr %array, i64 0, i32 2
  %data = load ptr, ptr %data.at
  ret ptr %data
}

; Points the inputs' regions at the arguments, or says that they are not exactly what is expected.
define internal i1 @bind_inputs(ptr %gateway, ptr %arguments, i64 %count) #0 {
entry:
  %record = load %Gateway, ptr %gateway
  %regions = extractvalue %Gateway %record, 2
  %array.type = extractvalue %Gateway %record, 3
  %inputs = extractvalue %Gateway %record, 4
  %forms = extractvalue %Gateway %record, 6
  %same.count = icmp eq i64 %count, %inputs
  br i1 %same.count, label %test, label %no
test:
  %index = phi i64 [0, %entry], [%following, %bind]
  %form = phi ptr [%forms, %entry], [%next.form, %bind]
  %has_more = icmp ult i64 %index, %count
  br i1 %has_more, label %check_type, label %yes
check_type:
  %argument.at = getelementptr ptr, ptr %arguments, i64 %index
  %argument = load ptr, ptr %argument.at
  %type.at = getelementptr %Array, ptr %argument, i64 0, i32 1
  %type = load ptr, ptr %type.at
  %is_array = icmp eq ptr %type, %array.type
  br i1 %is_array, label %check_form, label %no
check_form:
  %fits = call i1 @has_form(ptr %argument, ptr %form)
  br i1 %fits, label %bind, label %no
bind:
  %data = call ptr @data_of(ptr %argument)
  %region = getelementptr ptr, ptr %regions, i64 %index
  store ptr %data, ptr %region
  %rank.at = getelementptr i64, ptr %form, i64 1
  %rank = load i64, ptr %rank.at
  %form.words = add i64 %rank, 2
  %next.form = getelementptr i64, ptr %form, i64 %form.words
  %following = add i64 %index, 1
  br label %test
yes:
  ret i1 true
no:
  ret i1 false
}

; A list of new arrays, at which the outputs' regions point; or null, with an exception set.
define internal ptr @make_outputs(ptr %gateway) #0 {
entry:
  %record = load %Gateway, ptr %gateway
  %input.regions = extractvalue %Gateway %record, 2
  %inputs = extractvalue %Gateway %record, 4
  %count = extractvalue %Gateway %record, 5
  %makers = extractvalue %Gateway %record, 7
  %call = extractvalue %Gateway %record, 10
  %new_list = extractvalue %Gateway %record, 11
  %set_item = extractvalue %Gateway %record, 12
  %release = extractvalue %Gateway %record, 13
  %regions = getelementptr ptr, ptr %input.regions, i64 %inputs
  %list = call ptr %new_list(i64 %count)
  %has_list = icmp ne ptr %list, null
  br i1 %has_list, label %test, label %done
test:
  %index = phi i64 [0, %entry], [%following, %bind]
  %has_more = icmp ult i64 %index, %count
  br i1 %has_more, label %make, label %done
make:
  %maker.at = getelementptr ptr, ptr %makers, i64 %index
  %maker = load ptr, ptr %maker.at
  %array = call ptr %call(ptr %maker)
  %has_array = icmp ne ptr %array, null
  br i1 %has_array, label %bind, label %give_up
bind:
  %data = call ptr @data_of(ptr %array)
  %region = getelementptr ptr, ptr %regions, i64 %index
  store ptr %data, ptr %region
  call i32 %set_item(ptr %list, i64 %index, ptr %array)
  %following = add i64 %index, 1
  br label %test
give_up:
  call void %release(ptr %list)
  ret ptr null
done:
  ret ptr %list
}

; One inference, as a METH_FASTCALL function whose `self` is the array that holds the record.
define ptr @ringlet_call(ptr %self, ptr %arguments, i64 %count) #0 {
entry:
  %gateway = call ptr @data_of(ptr %self)
  %fits = call i1 @bind_inputs(ptr %gateway, ptr %arguments, i64 %count)
  %record = load %Gateway, ptr %gateway
  %job = extractvalue %Gateway %record, 1
  %decline = extractvalue %Gateway %record, 8
  %raise = extractvalue %Gateway %record, 9
  %call = extractvalue %Gateway %record, 10
  %release = extractvalue %Gateway %record, 13
  br i1 %fits, label %prepare, label %hand_back
prepare:
  %outputs = call ptr @make_outputs(ptr %gateway)
  %has_outputs = icmp ne ptr %outputs, null
  br i1 %has_outputs, label %run, label %done
run:
  %status = call i64 @ringlet_without_gil(ptr @ringlet_run, ptr %job)
  %succeeded = icmp eq i64 %status, 0
  br i1 %succeeded, label %done, label %fail
fail:
  store i64 %status, ptr %gateway
  call void %release(ptr %outputs)
  %is_interrupted = icmp eq i64 %status, -1
  br i1 %is_interrupted, label %pass_on, label %hand_back
pass_on:
  ret ptr null
hand_back:
  %callable = phi ptr [%decline, %entry], [%raise, %fail]
  %answer = call ptr %call(ptr %callable)
  ret ptr %answer
done:
  ret ptr %outputs
}

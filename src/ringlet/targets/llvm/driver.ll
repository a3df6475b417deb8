; Runs a program's steps, alone or with a team of threads. runtime/session.py fills these records.

; The function's offset in the code, its work items, into how many chunks per thread they may be
; cut (0: keep it on one thread), and the offset of its buffers' places in the constants.
%Step = type { i64, i64, i64, i64 }

; 0 code, 1 constants, 2 steps, 3 first step, 4 end step, 5 regions, 6 threads, 7 queues,
; 8 samples, 9 region count, 10 bytes by which each region moves from sample to sample,
; 11 pieces: a thread cuts its part of a step into at least so many, and after each asks the watch
; whether to go on. It is 0 for a short inference, which need not ask.
%Job = type { ptr, ptr, ptr, i64, i64, ptr, i64, ptr, i64, i64, ptr, i64 }

; Each on a cache line of its own: the chunks that are finished, the failure, whether a run is
; under way, and then a queue for each thread. A queue is one word, step << 32 | end << 16 | next,
; so whoever advances it owns a chunk, however late that thread woke up.
%Line = type [16 x i64]

; Returns a status: 0, or (step + 1) << 32 | the kernel's failure code, or -1 if interrupted.
define internal i64 @call_step(ptr %job, i64 %index, i64 %chunk, i64 %chunks) #0 {
  %record = load %Job, ptr %job
  %code = extractvalue %Job %record, 0
  %constants = extractvalue %Job %record, 1
  %steps = extractvalue %Job %record, 2
  %regions = extractvalue %Job %record, 5
  %step.at = getelementptr %Step, ptr %steps, i64 %index
  %step = load %Step, ptr %step.at
  %function.offset = extractvalue %Step %step, 0
  %items = extractvalue %Step %step, 1
  %places.offset = extractvalue %Step %step, 3
  %function = getelementptr i8, ptr %code, i64 %function.offset
  %places = getelementptr i8, ptr %constants, i64 %places.offset
  %is_whole = icmp eq i64 %chunks, 1
  br i1 %is_whole, label %call, label %cut
cut:
  %before = mul i64 %items, %chunk
  %through = add i64 %before, %items
  %cut.begin = udiv i64 %before, %chunks
  %cut.end = udiv i64 %through, %chunks
  br label %call
call:
  %begin = phi i64 [0, %0], [%cut.begin, %cut]
  %end = phi i64 [%items, %0], [%cut.end, %cut]
  %begin.32 = trunc i64 %begin to i32
  %end.32 = trunc i64 %end to i32
  %status = call i32 %function(ptr %regions, ptr %places, i32 %begin.32, i32 %end.32)
  %succeeded = icmp eq i32 %status, 0
  %number = add i64 %index, 1
  %high = shl i64 %number, 32
  %low = sext i32 %status to i64
  %failure = or i64 %high, %low
  %result = select i1 %succeeded, i64 0, i64 %failure
  ret i64 %result
}

; 0, or -1 if the inference must stop. Only for the thread that started it.
define internal i64 @status_of_watch(ptr %job) #0 {
  %watch = call ptr @watch_of(ptr %job)
  %goes_on = call i1 @ringlet_poll(ptr %watch)
  %status = select i1 %goes_on, i64 0, i64 -1
  ret i64 %status
}

define internal i64 @step_in_pieces(ptr %job, i64 %index, i64 %pieces) #0 {
entry:
  br label %work
work:
  %piece = phi i64 [0, %entry], [%following, %ask]
  %status = call i64 @call_step(ptr %job, i64 %index, i64 %piece, i64 %pieces)
  %succeeded = icmp eq i64 %status, 0
  br i1 %succeeded, label %ask, label %done
ask:
  %answer = call i64 @status_of_watch(ptr %job)
  %following = add i64 %piece, 1
  %goes_on = icmp eq i64 %answer, 0
  %has_more = icmp ult i64 %following, %pieces
  %repeats = and i1 %goes_on, %has_more
  br i1 %repeats, label %work, label %done
done:
  %result = phi i64 [%status, %work], [%answer, %ask]
  ret i64 %result
}

define internal i64 @chunks_per_thread(ptr %job, i64 %index) #0 {
  %record = load %Job, ptr %job
  %steps = extractvalue %Job %record, 2
  %pieces = extractvalue %Job %record, 11
  %share.at = getelementptr %Step, ptr %steps, i64 %index, i32 2
  %share = load i64, ptr %share.at
  %chunks = call i64 @llvm.umax(i64 %share, i64 %pieces)
  ret i64 %chunks
}

; Runs one chunk, from this thread's queue if it can, else from another's. False if there is none.
define internal i1 @take_chunk(ptr %job, i64 %thread) #0 {
entry:
  %record = load %Job, ptr %job
  %threads = extractvalue %Job %record, 6
  %lines = extractvalue %Job %record, 7
  %failure = getelementptr %Line, ptr %lines, i64 1
  br label %look
look:
  %owner = phi i64 [%thread, %entry], [%owner, %claim], [%neighbour, %move_on]
  %queue.line = add i64 %owner, 3
  %queue = getelementptr %Line, ptr %lines, i64 %queue.line
  %word = load atomic i64, ptr %queue monotonic, align 8
  %next = and i64 %word, 65535
  %shifted = lshr i64 %word, 16
  %end = and i64 %shifted, 65535
  %has_work = icmp ult i64 %next, %end
  br i1 %has_work, label %claim, label %move_on
claim:
  %advanced = add i64 %word, 1
  %attempt = cmpxchg ptr %queue, i64 %word, i64 %advanced acquire monotonic
  %is_claimed = extractvalue { i64, i1 } %attempt, 1
  br i1 %is_claimed, label %consider, label %look
move_on:
  %following = add i64 %owner, 1
  %wraps = icmp eq i64 %following, %threads
  %neighbour = select i1 %wraps, i64 0, i64 %following
  %saw_all = icmp eq i64 %neighbour, %thread
  br i1 %saw_all, label %idle, label %look
idle:
  call void @relax()
  ret i1 false
consider:
  %earlier = load atomic i64, ptr %failure monotonic, align 8
  %is_wanted = icmp eq i64 %earlier, 0
  br i1 %is_wanted, label %work, label %finish
work:
  %index = lshr i64 %word, 32
  %share = call i64 @chunks_per_thread(ptr %job, i64 %index)
  %chunks = mul i64 %share, %threads
  %status = call i64 @call_step(ptr %job, i64 %index, i64 %next, i64 %chunks)
  %failed = icmp ne i64 %status, 0
  br i1 %failed, label %report, label %finish
report:
  ; An interruption outranks every failure, since Python already holds its exception.
  atomicrmw umax ptr %failure, i64 %status monotonic
  br label %finish
finish:
  atomicrmw add ptr %lines, i64 1 release
  ret i1 true
}

define internal i64 @share_step(ptr %job, i64 %index) #0 {
entry:
  %record = load %Job, ptr %job
  %threads = extractvalue %Job %record, 6
  %lines = extractvalue %Job %record, 7
  %pieces = extractvalue %Job %record, 11
  %is_long = icmp ne i64 %pieces, 0
  %failure = getelementptr %Line, ptr %lines, i64 1
  %share = call i64 @chunks_per_thread(ptr %job, i64 %index)
  %chunks = mul i64 %share, %threads
  %tag = shl i64 %index, 32
  store atomic i64 0, ptr %lines monotonic, align 8
  br label %publish
publish:
  ; This thread's queue comes last, so that the others find their own before they steal.
  %remaining = phi i64 [%threads, %entry], [%thread, %publish]
  %thread = sub i64 %remaining, 1
  %first = mul i64 %thread, %share
  %end = add i64 %first, %share
  %end.field = shl i64 %end, 16
  %range = or i64 %end.field, %first
  %word = or i64 %tag, %range
  %queue.line = add i64 %thread, 3
  %queue = getelementptr %Line, ptr %lines, i64 %queue.line
  store atomic i64 %word, ptr %queue release, align 8
  %published = icmp eq i64 %thread, 0
  br i1 %published, label %work, label %publish
work:
  %asks = phi i1 [%is_long, %publish], [%asks.next, %take]
  br i1 %asks, label %ask, label %take
ask:
  %answer = call i64 @status_of_watch(ptr %job)
  %goes_on = icmp eq i64 %answer, 0
  br i1 %goes_on, label %take, label %stop
stop:
  store atomic i64 %answer, ptr %failure monotonic, align 8
  br label %take
take:
  %asks.next = phi i1 [false, %work], [true, %ask], [false, %stop]
  %took = call i1 @take_chunk(ptr %job, i64 0)
  br i1 %took, label %work, label %wait
wait:
  %finished = load atomic i64, ptr %lines acquire, align 8
  %is_done = icmp eq i64 %finished, %chunks
  call void @relax()
  br i1 %is_done, label %done, label %wait
done:
  %status = load atomic i64, ptr %failure monotonic, align 8
  ret i64 %status
}

; One inference, or the steps of it that the job names.
define dso_local i64 @ringlet_run(ptr %job) #0 {
entry:
  %record = load %Job, ptr %job
  %steps = extractvalue %Job %record, 2
  %first = extractvalue %Job %record, 3
  %end = extractvalue %Job %record, 4
  %threads = extractvalue %Job %record, 6
  %pieces = extractvalue %Job %record, 11
  %is_long = icmp ne i64 %pieces, 0
  %has_team = icmp ugt i64 %threads, 1
  %mode = call i32 @flush_subnormals()
  br label %test
test:
  %index = phi i64 [%first, %entry], [%following, %check]
  %has_more = icmp ult i64 %index, %end
  br i1 %has_more, label %choose, label %done
choose:
  %share.at = getelementptr %Step, ptr %steps, i64 %index, i32 2
  %share = load i64, ptr %share.at
  %is_large = icmp ne i64 %share, 0
  %is_shared = and i1 %is_large, %has_team
  br i1 %is_shared, label %together, label %alone
together:
  %team.status = call i64 @share_step(ptr %job, i64 %index)
  br label %check
alone:
  br i1 %is_long, label %watched, label %whole
watched:
  %count = select i1 %is_large, i64 %pieces, i64 1
  %watched.status = call i64 @step_in_pieces(ptr %job, i64 %index, i64 %count)
  br label %check
whole:
  %own.status = call i64 @call_step(ptr %job, i64 %index, i64 0, i64 1)
  br label %check
check:
  %status = phi i64 [%team.status, %together], [%watched.status, %watched], [%own.status, %whole]
  %following = add i64 %index, 1
  %succeeded = icmp eq i64 %status, 0
  br i1 %succeeded, label %test, label %done
done:
  %result = phi i64 [0, %test], [%status, %check]
  call void @set_float_mode(i32 %mode)
  ret i64 %result
}

; One inference for each sample, counting the job's samples down.
define i64 @ringlet_run_samples(ptr %job) #0 {
entry:
  %record = load %Job, ptr %job
  %regions = extractvalue %Job %record, 5
  %region.count = extractvalue %Job %record, 9
  %moves = extractvalue %Job %record, 10
  %samples.at = getelementptr %Job, ptr %job, i64 0, i32 8
  br label %test
test:
  %samples = load i64, ptr %samples.at
  %has_more = icmp ne i64 %samples, 0
  br i1 %has_more, label %run, label %done
run:
  %status = call i64 @ringlet_run(ptr %job)
  %succeeded = icmp eq i64 %status, 0
  br i1 %succeeded, label %move, label %done
move:
  %region = phi i64 [0, %run], [%following, %move]
  %base.at = getelementptr i64, ptr %regions, i64 %region
  %move.at = getelementptr i64, ptr %moves, i64 %region
  %base = load i64, ptr %base.at
  %distance = load i64, ptr %move.at
  %moved = add i64 %base, %distance
  store i64 %moved, ptr %base.at
  %following = add i64 %region, 1
  %moved_all = icmp eq i64 %following, %region.count
  br i1 %moved_all, label %count, label %move
count:
  %left = sub i64 %samples, 1
  store i64 %left, ptr %samples.at
  %answer = call i64 @status_of_watch(ptr %job)
  %goes_on = icmp eq i64 %answer, 0
  br i1 %goes_on, label %test, label %done
done:
  %result = phi i64 [0, %test], [%status, %run], [%answer, %count]
  ret i64 %result
}

; A worker's part. It lingers for some tens of microseconds after a run, as another often follows.
define void @ringlet_assist(ptr %job, i64 %thread) #0 {
entry:
  %record = load %Job, ptr %job
  %lines = extractvalue %Job %record, 7
  %running.at = getelementptr %Line, ptr %lines, i64 2
  %mode = call i32 @flush_subnormals()
  br label %work
work:
  %patience = phi i64 [2000, %entry], [%left, %work]
  %took = call i1 @take_chunk(ptr %job, i64 %thread)
  %running = load atomic i64, ptr %running.at monotonic, align 8
  %is_running = icmp ne i64 %running, 0
  %less = sub i64 %patience, 1
  %left = select i1 %is_running, i64 2000, i64 %less
  %gives_up = icmp eq i64 %left, 0
  br i1 %gives_up, label %done, label %work
done:
  call void @set_float_mode(i32 %mode)
  ret void
}

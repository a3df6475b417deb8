; What the driver needs of x86-64.

; Tells the processor that this thread is spinning.
define internal void @relax() #0 {
  call void @llvm.x86.sse2.pause()
  ret void
}

; Subnormal results become 0, as in LiteRT: many cores take a hundred times as long over them.
; Returns the mode to restore.
define internal i32 @flush_subnormals() #0 {
  %slot = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %slot)
  %mode = load i32, ptr %slot
  %flushing = or i32 %mode, 32768
  call void @set_float_mode(i32 %flushing)
  ret i32 %mode
}

define internal void @set_float_mode(i32 %mode) #0 {
  %slot = alloca i32
  store i32 %mode, ptr %slot
  call void @llvm.x86.sse.ldmxcsr(ptr %slot)
  ret void
}

define internal i64 @ticks() #0 {
  %ticks = call i64 @llvm.readcyclecounter()
  ret i64 %ticks
}

; A moment is about a twentieth of a second.
define internal i64 @ticks_per_moment() #0 {
  ret i64 134217728
}

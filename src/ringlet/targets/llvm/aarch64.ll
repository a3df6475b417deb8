; What the driver needs of AArch64.

; Tells the processor that this thread is spinning.
define internal void @relax() #0 {
  call void @llvm.aarch64.hint(i32 1)
  ret void
}

; These cores handle subnormal numbers at full speed, so the mode stays as it is.
define internal i32 @flush_subnormals() #0 {
  ret i32 0
}

define internal void @set_float_mode(i32 %mode) #0 {
  ret void
}

define internal i64 @ticks() #0 {
  %ticks = call i64 @llvm.read_volatile_register.i64(metadata !{!"cntvct_el0"})
  ret i64 %ticks
}

; A moment is a sixteenth of a second.
define internal i64 @ticks_per_moment() #0 {
  %per_second = call i64 @llvm.read_volatile_register.i64(metadata !{!"cntfrq_el0"})
  %ticks = lshr i64 %per_second, 4
  ret i64 %ticks
}

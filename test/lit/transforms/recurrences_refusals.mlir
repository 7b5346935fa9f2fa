// RUN: ascir-opt %s --fuse-recurrences --split-input-file --verify-diagnostics --verify-unchanged

!x = !torch.tensor<[2, 1, 8], f32>
!s = !torch.tensor<[2, 9, 8], f32>
func.func @long_window(%x: !x, %w: !torch.tensor<[9, 8], f32>) -> !x {
  // expected-remark @below {{missed recurrence: loop_kernel: it has more than 8 taps}}
  %y, %last = torch.ascir.causal_conv(none, %x, %w, none, false) : !x, !s
  func.return %y : !x
}

// -----

!x = !torch.tensor<[2, 1, c], f32>
func.func @any_width(%x: !x, %w: !torch.tensor<[4, c], f32>) -> !x {
  // expected-remark @below {{missed recurrence: loop_kernel: the number of channels is not a constant}}
  %y, %last = torch.ascir.causal_conv(none, %x, %w, none, false) : !x, !torch.tensor<[2, 4, c], f32>
  func.return %y : !x
}

// -----

!x = !torch.tensor<[2, 1, 8], f64>
func.func @doubles(%x: !x, %w: !torch.tensor<[4, 8], f64>) -> !x {
  // expected-remark @below {{missed recurrence: a dtype is not f16, bf16 or f32}}
  %y, %last = torch.ascir.causal_conv(none, %x, %w, none, false) : !x, !torch.tensor<[2, 4, 8], f64>
  func.return %y : !x
}

// -----

!x = !torch.tensor<[1, 1, 1, 1024], f32>
func.func @deep_keys(%x: !x, %g: !torch.tensor<[1, 1, 1], f32>) -> !x {
  // expected-remark @below {{missed recurrence: loop_kernel: a key's depth is above 512}}
  %y, %last = torch.ascir.delta_rule(none, %x, %x, %x, %g, %g, 1.0, none) : !x, !torch.tensor<[1, 1, 1024, 1024], f32>
  func.return %y : !x
}

// -----

!x = !torch.tensor<[1, 1, 1, 16], f32>
func.func @half_state(%s: !torch.tensor<[1, 1, 16, 16], bf16>, %x: !x, %g: !torch.tensor<[1, 1, 1], f32>) -> !x {
  // expected-remark @below {{missed recurrence: its first and last states differ in type}}
  %y, %last = torch.ascir.delta_rule(%s, %x, %x, %x, %g, %g, 1.0, none) : !x, !torch.tensor<[1, 1, 16, 16], f32>
  func.return %y : !x
}

// -----

!x = !torch.tensor<[2, 8], f32>
func.func @no_batch(%x: !x) -> !x {
  // expected-error @below {{'x'}}
  %y, %last = torch.ascir.causal_conv(none, %x, %x, none, false) : !x, !x
  func.return %y : !x
}

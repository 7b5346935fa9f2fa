// RUN: ascir-opt %s --split-input-file --verify-diagnostics

// Each verifier of the dialect, with one fault in each module.

!x = !torch.tensor<[8, 8], f32>
func.func @not_lowered() {
  // expected-error @below {{host.empty: no function is lowered}}
  %new = host.empty() : !x
  func.return
}

// -----

!x = !torch.tensor<[8, 8], f32>
func.func @lowered(%x: !x, %w: !x {torch.weight = #torch.literal<"w">}) {
  host.forward() {
    host.yield([])
  }
  func.return
}
// expected-error @below {{func.func: it has no host.forward, but another function has}}
func.func @half_lowered() {
  func.return
}

// -----

!x = !torch.tensor<[8, 8], f32>
func.func @input_at_load(%x: !x, %w: !x {torch.weight = #torch.literal<"w">}) {
  %early = torch.aten.neg(%x) : !x
  // expected-error @below {{host.forward: the input 'x' is used at load}}
  host.forward() {
    host.yield([])
  }
  func.return
}

// -----

!x = !torch.tensor<[8, 8], f32>
func.func @other_results(%x: !x) -> !x {
  // expected-error @below {{host.forward: its results are not returned}}
  %r = host.forward() {
    host.yield([%x])
  } : !x
  func.return %x : !x
}

// -----

!x = !torch.tensor<[8, 8], f32>
func.func @other_yield(%x: !x) {
  host.forward() {
    // expected-error @below {{host.yield: it does not give what host.forward does}}
    host.yield([%x])
  }
  func.return
}

// -----

!x = !torch.tensor<[8, 8], f32>
func.func @use_after_release(%x: !x, %w: !x {torch.weight = #torch.literal<"w">}) {
  host.forward() {
    %new = host.empty() : !x
    host.release([%new])
    // expected-error @below {{an operand is used after its release}}
    %r = torch.aten.neg(%new) : !x
    host.yield([])
  }
  func.return
}

// -----

!x = !torch.tensor<[8, 8], f32>
func.func @release_of_an_input(%x: !x, %w: !x {torch.weight = #torch.literal<"w">}) {
  host.forward() {
    // expected-error @below {{host.release: it releases a value that its block does not own}}
    host.release([%x])
    host.yield([])
  }
  func.return
}

// -----

!x = !torch.tensor<[8, 8], f32>
func.func @release_of_work_at_load(%x: !x, %w: !x {torch.weight = #torch.literal<"w">}) {
  %loaded = torch.aten.neg(%w) : !x
  host.forward() {
    // expected-error @below {{host.release: it releases a value that its block does not own}}
    host.release([%loaded])
    host.yield([])
  }
  func.return
}

// -----

!x = !torch.tensor<[8, 8], f32>
func.func @strides(%x: !x, %w: !x {torch.weight = #torch.literal<"w">}) {
  host.forward() {
    // expected-error @below {{host.empty: there is not one stride for each axis}}
    %new = host.empty(strides=[1]) : !x
    host.yield([])
  }
  func.return
}

// -----

!x = !torch.tensor<[8, 8], f32>
func.func @recursion(%x: !x, %w: !x {torch.weight = #torch.literal<"w">}) {
  host.forward() {
    // expected-error @below {{func.call: no private function @recursion comes before it}}
    func.call @recursion(%x, %w) : (!x, !x) -> ()
    host.yield([])
  }
  func.return
}

// -----

!x = !torch.tensor<[8, 8], f32>
func.func private @layer(%w: !x {torch.weight = #torch.literal<"w">}) {
  host.forward() {
    host.yield([])
  }
  func.return
}
func.func @other_types(%x: !x, %w: !x {torch.weight = #torch.literal<"w">}) {
  host.forward() {
    // expected-error @below {{host.guarded: @layer takes other types}}
    host.guarded([], fallback="layer", contiguous=[%x]) {
      %negated = torch.aten.neg(%x) : !x
      host.yield([])
    }
    host.yield([])
  }
  func.return
}

// -----

!x = !torch.tensor<[8, 8], f32>
func.func private @layer(%w: !x {torch.weight = #torch.literal<"w">}) {
  host.forward() {
    host.yield([])
  }
  func.return
}
func.func @late_weight(%x: !x, %w: !x {torch.weight = #torch.literal<"w">}) {
  host.forward() {
    // expected-error @below {{func.call: 'w' is unknown at load}}
    func.call @layer(%x) : (!x) -> ()
    host.yield([])
  }
  func.return
}

// -----

!x = !torch.tensor<[8, 8], f32>
func.func private @layer(%w: !x {torch.weight = #torch.literal<"w">}) {
  host.forward() {
    host.yield([])
  }
  func.return
}
func.func @layer_at_load(%x: !x, %w: !x {torch.weight = #torch.literal<"w">}) {
  // expected-error @below {{func.call: it is not in the host.forward of a public function}}
  func.call @layer(%w) : (!x) -> ()
  host.forward() {
    host.yield([])
  }
  func.return
}

// -----

!x = !torch.tensor<[8, 8], f32>
func.func private @plain(%x: !x) -> !x {
  func.return %x : !x
}
func.func @fallback_as_layer(%x: !x, %w: !x {torch.weight = #torch.literal<"w">}) {
  host.forward() {
    // expected-error @below {{func.call: only a layer, and every layer, has a host.forward}}
    %r = func.call @plain(%x) : (!x) -> !x
    host.yield([])
  }
  func.return
}

// -----

!x = !torch.tensor<[8, 8], f32>
func.func private @plain(%x: !x) -> !x {
  func.return %x : !x
}
func.func @no_condition(%x: !x, %w: !x {torch.weight = #torch.literal<"w">}) {
  host.forward() {
    // expected-error @below {{host.guarded: it has no condition}}
    %r = host.guarded([%x], fallback="plain") {
      %negated = torch.aten.neg(%x) : !x
      host.yield([%negated])
    } : !x
    host.yield([])
  }
  func.return
}

// -----

!x = !torch.tensor<[8, 8], f32>
func.func private @plain(%x: !x) -> !x {
  func.return %x : !x
}
func.func @outer_value(%x: !x, %w: !x {torch.weight = #torch.literal<"w">}) {
  host.forward() {
    // expected-error @below {{host.guarded: it yields an outer value}}
    %r = host.guarded([%x], fallback="plain", contiguous=[%x]) {
      host.yield([%x])
    } : !x
    host.yield([])
  }
  func.return
}

// -----

!x = !torch.tensor<[8, 8], f32>
func.func @no_launch(%x: !x, %w: !x {torch.weight = #torch.literal<"w">}) {
  host.forward() {
    // expected-error @below {{host.in_place: its region is not one launch}}
    host.in_place([%x], [%x], [[]]) {
    ^entry(%out: !x):
      %r = torch.aten.neg(%out) : !x
    }
    host.yield([])
  }
  func.return
}

// -----

!x = !torch.tensor<[8, 8], f32>
func.func @no_such_pitch(%x: !x, %w: !x {torch.weight = #torch.literal<"w">}) {
  host.forward() {
    // expected-error @below {{host.launch: a pitch names no axis of a buffer}}
    host.launch(@kernel_copy, [%x], pitches=[["pitch", 0, 2]])
    host.yield([])
  }
  func.return
}

// -----

// The name of a kernel becomes a name in the emitted module.
func.func @kernel_name() {
  host.forward() {
    host.yield([])
  }
  func.return
}
// expected-error @below {{kernel.func: its name is not kernel_NAME}}
kernel.func(@torch) {
^entry(%buffer: !kernel.buffer<f16>):
  %program = kernel.program() : !kernel.scalar<i64>
}

// -----

!x = !torch.tensor<[8, 8], f32>
func.func @main(%x: !x, %n: !torch.int) {
  host.forward() {
    // expected-error @below {{host.fit: argument 'x' is not a Tensor}}
    %fit = host.fit(1.0, [8, 8], [8, 1], f32) : !x
    host.yield([])
  }
  func.return
}

// -----

!x = !torch.tensor<[8, 8], f32>
func.func @main(%x: !x, %n: !torch.int) {
  host.forward() {
    // expected-error @below {{host.empty: argument 'strides' is not a SymInt[]?}}
    %new = host.empty(strides=[%n, 1]) : !x
    host.yield([])
  }
  func.return
}

// -----

!x = !torch.tensor<[8, 8], f32>
func.func @main(%x: !x, %n: !torch.int) {
  host.forward() {
    // expected-error @below {{host.check_guard: argument 'holds' is not a SymInt}}
    host.check_guard(%n, ["n"])
    host.yield([])
  }
  func.return
}

// -----

!x = !torch.tensor<[8, 8], f32>
func.func @main(%x: !x, %n: !torch.int) {
  host.forward() {
    // expected-error @below {{host.apply: it takes values, not literals}}
    %r = host.apply("packed", %x) : !x
    host.yield([])
  }
  func.return
}

// -----

!x = !torch.tensor<[8, 8], f32>
func.func @main(%x: !x, %n: !torch.int) {
  host.forward() {
    %rows = host.size_of(%x, "x", 0, 2) : !torch.int
    // expected-error @below {{host.release: it releases a number}}
    host.release([%rows])
    host.yield([])
  }
  func.return
}

// -----

!x = !torch.tensor<[8, 8], f32>
func.func @main(%x: !x, %n: !torch.int) {
  host.forward() {
    // expected-error @below {{host.guarded: its region holds no call}}
    host.guarded([], fallback="plain", contiguous=[%x]) {
      host.yield([])
    }
    host.yield([])
  }
  func.return
}

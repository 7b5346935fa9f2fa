// RUN: ascir-opt %s --split-input-file --import %S/../../Inputs/own_patterns.py -o %t \
// RUN:   --fuse-mish --fuse-gelu --fuse-rms-norm --verify-unchanged \
// RUN:   --nearest-miss mish --nearest-miss gelu --nearest-miss rms_norm 2>&1 | filecheck %s

// The pattern does not say that it looks through casts.
func.func @widened(%x: !torch.tensor<[8], f16>) -> !torch.tensor<[8], f16> {
  %wide = torch.aten._to_copy(%x, dtype=f32) : !torch.tensor<[8], f32>
  %softplus = torch.aten.softplus(%wide) : !torch.tensor<[8], f32>
  %tanh = torch.aten.tanh(%softplus) : !torch.tensor<[8], f32>
  // CHECK: :[[# @LINE + 1]]:3: mish stopped at aten._to_copy: a cast from f32 to f16 is in the way; a pattern with casts=True looks through it
  %narrow = torch.aten._to_copy(%tanh, dtype=f16) : !torch.tensor<[8], f16>
  %r = torch.aten.mul.Tensor(%x, %narrow) : !torch.tensor<[8], f16>
  func.return %r : !torch.tensor<[8], f16>
}

// -----

// One use of x is rounded, so the two are different tensors.
func.func @one_use_is_rounded(%x: !torch.tensor<[8], f32>) -> !torch.tensor<[8], f32> {
  // CHECK: :[[# @LINE + 1]]:3: mish stopped at aten._to_copy: a cast from f32 to f16 is in the way{{$}}
  %narrow = torch.aten._to_copy(%x, dtype=f16) : !torch.tensor<[8], f16>
  %softplus = torch.aten.softplus(%narrow) : !torch.tensor<[8], f16>
  %tanh = torch.aten.tanh(%softplus) : !torch.tensor<[8], f16>
  %r = torch.aten.mul.Tensor(%x, %tanh) : !torch.tensor<[8], f32>
  func.return %r : !torch.tensor<[8], f32>
}

// -----

// No pattern looks through a cast to an integer.
!x = !torch.tensor<[8], f32>
func.func @through_an_integer(%x: !x) -> !x {
  %scaled = torch.aten.mul.Tensor(%x, 1.702) : !x
  // CHECK: :[[# @LINE + 1]]:3: gelu stopped at aten._to_copy: a cast from f32 to i8 is in the way{{$}}
  %whole = torch.aten._to_copy(%scaled, dtype=i8) : !torch.tensor<[8], i8>
  %back = torch.aten._to_copy(%whole, dtype=f32) : !x
  %sigmoid = torch.aten.sigmoid(%back) : !x
  %r = torch.aten.mul.Tensor(%x, %sigmoid) : !x
  func.return %r : !x
}

// -----

// The pattern matches, and the cast is the reason for its refusal.
!x = !torch.tensor<[8, 8], f32>
!row = !torch.tensor<[8, 1], f32>
func.func @rounded_on_the_way(%x: !x) -> !x {
  %squares = torch.aten.mul.Tensor(%x, %x) : !x
  %mean = torch.aten.mean.dim(%squares, [1], true) : !row
  %padded = torch.aten.add.Tensor(%mean, 0.1) : !row
  %scale = torch.aten.rsqrt(%padded) : !row
  %rounded = torch.aten._to_copy(%scale, dtype=f16) : !torch.tensor<[8, 1], f16>
  // CHECK: :[[# @LINE + 1]]:3: rms_norm matched, but refused: a cast rounds to f16 on the way
  %r = torch.aten.mul.Tensor(%x, %rounded) : !x
  func.return %r : !x
}

// -----

// A cast that is not the cause is not blamed.
!x = !torch.tensor<[8], f32>
func.func @another_constant(%half: !torch.tensor<[8], f16>) -> !x {
  %x = torch.aten._to_copy(%half, dtype=f32) : !x
  // CHECK: :[[# @LINE + 1]]:3: gelu stopped at aten.mul.Tensor: expected 1.702*x, found 1.5*x
  %scaled = torch.aten.mul.Tensor(%x, 1.5) : !x
  %sigmoid = torch.aten.sigmoid(%scaled) : !x
  %r = torch.aten.mul.Tensor(%x, %sigmoid) : !x
  func.return %r : !x
}

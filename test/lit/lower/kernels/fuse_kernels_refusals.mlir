// RUN: ascir-opt %s --fuse-kernels --verify-diagnostics --verify-unchanged

!x = !torch.tensor<[4, 6], f32>
!pair = !torch.tensor<[2, 6], f32>
!large = !torch.tensor<[4096, 4096], f32>

// One launch cannot become fewer.
func.func @single_operation(%x: !x) -> !x {
  %r = torch.aten.exp(%x) : !x
  func.return %r : !x
}

// All of this runs once, at load.
func.func @constants(%x: !x {torch.weight = #torch.literal<"x">}) -> !x {
  %a = torch.aten.neg(%x) : !x
  %r = torch.aten.exp(%a) : !x
  func.return %r : !x
}

// The last operation has no formula for these arguments.
func.func @root_without_a_formula(%x: !x) -> !x {
  %a = torch.aten.neg(%x) : !x
  // expected-remark @below {{missed generated_kernel: aten.pow.Tensor_Scalar: the exponent is neither 2 nor 3}}
  %r = torch.aten.pow.Tensor_Scalar(%a, 4) : !x
  func.return %r : !x
}

// Here it is the first.
func.func @producer_without_a_formula(%x: !x) -> !x {
  // expected-remark @below {{missed generated_kernel: aten.pow.Tensor_Scalar: the exponent is neither 2 nor 3}}
  %a = torch.aten.pow.Tensor_Scalar(%x, 4) : !x
  %r = torch.aten.neg(%a) : !x
  func.return %r : !x
}

// A kernel at the second operation would read the input after its write.
func.func @write_between(%x: !x) -> !x {
  // expected-remark @below {{missed generated_kernel: a write comes between aten.neg and aten.exp}}
  %a = torch.aten.neg(%x) : !x
  %written = torch.aten.relu_(%x) : !x
  %r = torch.aten.exp(%a) : !x
  func.return %r : !x
}

// The matmul needs the first result before the kernel would run.
func.func @earlier_user(%x: !x, %w: !torch.tensor<[6, 6], f32>) -> !x {
  %a = torch.aten.neg(%x) : !x
  %product = torch.aten.mm(%a, %w) : !x
  %r = torch.aten.add.Tensor(%a, %product) : !x
  func.return %r : !x
}

// Rows of 6 do not split into rows of 4.
func.func @not_affine(%x: !x) -> !x {
  %a = torch.aten.neg(%x) : !x
  %turned = torch.aten.permute(%a, [1, 0]) : !torch.tensor<[6, 4], f32>
  // expected-remark @below {{missed generated_kernel: its indices are not affine}}
  %r = torch.aten.reshape(%turned, [4, 6]) : !x
  func.return %r : !x
}

// With one row in the input, the slice has one row too.
func.func @wrong_type_at_size_one(%x: !torch.tensor<[n, 6], f32>) -> !pair {
  // expected-remark @below {{missed generated_kernel: aten.slice.Tensor: its shape is not the exported one when a dynamic size is 1}}
  %part = torch.aten.slice.Tensor(%x, 0, 0, 2) : !pair
  %a = torch.aten.neg(%part) : !pair
  %r = torch.aten.exp(%a) : !pair
  func.return %r : !pair
}

// The vendor's large add is faster than a kernel's, by more than the small launch costs.
func.func @slower(%x: !torch.tensor<[4096], f32>, %y: !large) -> !large {
  %a = torch.aten.neg(%x) : !torch.tensor<[4096], f32>
  // expected-remark-re @below {{missed generated_kernel: 1 launch moving {{.*}} costs more than 2 launches}}
  %r = torch.aten.add.Tensor(%a, %y) : !large
  func.return %r : !large
}

// A large transpose is left to the vendor.
func.func @gather(%x: !large, %y: !large) -> !large {
  %turned = torch.aten.permute(%x, [1, 0]) : !large
  // expected-remark @below {{missed generated_kernel: aten.contiguous: a kernel would gather it element by element}}
  %a = torch.aten.contiguous(%turned) : !large
  %r = torch.aten.add.Tensor(%a, %y) : !large
  func.return %r : !large
}

// So are many lookups of short rows.
func.func @many_lookups(%table: !torch.tensor<[1000, 16], f32>, %ids: !torch.tensor<[100000], i64>) -> !torch.tensor<[100000, 16], f32> {
  // expected-remark @below {{missed generated_kernel: aten.embedding: a kernel would look its rows up one by one}}
  %a = torch.aten.embedding(%table, %ids) : !torch.tensor<[100000, 16], f32>
  %r = torch.aten.neg(%a) : !torch.tensor<[100000, 16], f32>
  func.return %r : !torch.tensor<[100000, 16], f32>
}

// Each row would be summed again for every sample that the sum is broadcast to.
func.func @repeated_work(%x: !torch.tensor<[512, 8192], f32>, %y: !torch.tensor<[4096, 512, 4], f32>) -> !torch.tensor<[4096, 512, 4], f32> {
  // expected-remark @below {{missed generated_kernel: aten.sum.dim_IntList: its user's kernel would compute it many times}}
  %a = torch.aten.sum.dim_IntList(%x, [1], true) : !torch.tensor<[512, 1], f32>
  %r = torch.aten.add.Tensor(%a, %y) : !torch.tensor<[4096, 512, 4], f32>
  func.return %r : !torch.tensor<[4096, 512, 4], f32>
}

// Two of the vendor's calls cost the host no more than one kernel for both.
func.func @two_vendor_calls(%x: !x, %y: !x, %w: !torch.tensor<[6], f32>) -> (!x, !x) {
  %q = npu.rms_norm(%x, %w, eps=0.1, dtype=f32) : !x
  %r = npu.rms_norm(%y, %w, eps=0.1, dtype=f32) : !x
  func.return %q, %r : !x, !x
}

// A number may stand for an element, but not for the tensor that gives a copy its shape.
func.func @number_for_a_tensor(%x: !x, %number: !torch.int) -> !x {
  %a = torch.aten.copy(%number, %x) : !x
  %r = torch.aten.neg(%a) : !x
  func.return %r : !x
}

// The result is the forty-first operand.
func.func @too_many_operands(
    %x0: !x, %x1: !x, %x2: !x, %x3: !x, %x4: !x, %x5: !x, %x6: !x, %x7: !x, %x8: !x, %x9: !x,
    %x10: !x, %x11: !x, %x12: !x, %x13: !x, %x14: !x, %x15: !x, %x16: !x, %x17: !x, %x18: !x,
    %x19: !x, %x20: !x, %x21: !x, %x22: !x, %x23: !x, %x24: !x, %x25: !x, %x26: !x, %x27: !x,
    %x28: !x, %x29: !x, %x30: !x, %x31: !x, %x32: !x, %x33: !x, %x34: !x, %x35: !x, %x36: !x,
    %x37: !x, %x38: !x, %x39: !x
) -> !torch.tensor<[160, 6], f32> {
  %a = torch.aten.neg(%x0) : !x
  // expected-remark @below {{missed generated_kernel: a kernel would need more than 40 operands}}
  %r = torch.aten.cat([
    %a, %x1, %x2, %x3, %x4, %x5, %x6, %x7, %x8, %x9, %x10, %x11, %x12, %x13, %x14, %x15, %x16, %x17,
    %x18, %x19, %x20, %x21, %x22, %x23, %x24, %x25, %x26, %x27, %x28, %x29, %x30, %x31, %x32, %x33,
    %x34, %x35, %x36, %x37, %x38, %x39
  ]) : !torch.tensor<[160, 6], f32>
  func.return %r : !torch.tensor<[160, 6], f32>
}

// Wide segments of unequal widths share no loop, and 81 of them have 405 operations.
func.func @too_much_code(%x: !torch.tensor<[4, 2048], f32>, %mask: !torch.tensor<[4, 1], bool>) -> !torch.tensor<[4, 86265], f32> {
  // expected-remark @below {{missed generated_kernel: the kernel would be too large}}
  %r = npu.multi_slice_concat([%x], [%mask],
    source_indices=[
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0
    ], mask_indices=[
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0
    ], offsets=[
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0
    ], widths=[
      1025, 1026, 1027, 1028, 1029, 1030, 1031, 1032, 1033, 1034, 1035, 1036, 1037, 1038, 1039,
      1040, 1041, 1042, 1043, 1044, 1045, 1046, 1047, 1048, 1049, 1050, 1051, 1052, 1053, 1054,
      1055, 1056, 1057, 1058, 1059, 1060, 1061, 1062, 1063, 1064, 1065, 1066, 1067, 1068, 1069,
      1070, 1071, 1072, 1073, 1074, 1075, 1076, 1077, 1078, 1079, 1080, 1081, 1082, 1083, 1084,
      1085, 1086, 1087, 1088, 1089, 1090, 1091, 1092, 1093, 1094, 1095, 1096, 1097, 1098, 1099,
      1100, 1101, 1102, 1103, 1104, 1105
    ]) : !torch.tensor<[4, 86265], f32>
  func.return %r : !torch.tensor<[4, 86265], f32>
}

// A grid of 142 by 142 parts has more than 20,000 segments.
func.func @too_many_segments(%x: !torch.tensor<[1, 1], f32>) -> !torch.tensor<[142, 142], f32> {
  %a = torch.aten.cat([
    %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
    %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
    %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
    %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
    %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
    %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x
  ], 1) : !torch.tensor<[1, 142], f32>
  // expected-remark @below {{missed generated_kernel: it would have too many segments}}
  %r = torch.aten.cat([
    %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a,
    %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a,
    %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a,
    %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a,
    %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a,
    %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a, %a
  ], 0) : !torch.tensor<[142, 142], f32>
  func.return %r : !torch.tensor<[142, 142], f32>
}

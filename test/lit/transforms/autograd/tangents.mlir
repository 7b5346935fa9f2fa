// RUN: ascir-opt %s --partition --drop-tangents=roots=1 | filecheck %s
// RUN: ascir-opt %s --partition --drop-tangents=gradients=0 | filecheck %s --check-prefix=UNWANTED

!x = !torch.tensor<[4], f32>
!both = !torch.tensor<[8], f32>

// What only a zero tangent reaches goes, with the value that was saved for it. So does its add.
// CHECK-LABEL:    func.func @heads_backward(%tangent: {{[^%]*}}, %a: {{[^%]*}}) ->
// CHECK-NEXT:       %first = torch.aten.mul.Tensor(%tangent, %a)
// CHECK-NEXT:       %[[NONE:.*]] = torch.constant(none)
// CHECK-NEXT:       func.return %first, %[[NONE]] :
// UNWANTED-LABEL: func.func @heads_backward(
// UNWANTED-NOT:     %first
// UNWANTED:         %[[NONE:.*]] = torch.constant(none)
// UNWANTED-NEXT:    func.return %[[NONE]], %second :
func.func @heads(%a: !x, %b: !x) -> (!x, !x) {
  %g, %h = torch.boundary([%a, %b]) : !x, !x
  %first = torch.aten.mul.Tensor(%g, %a) : !x
  %second = torch.aten.mul.Tensor(%h, %b) : !x
  %sum = torch.aten.add.Tensor(%first, %second) : !x
  func.return %sum, %second : !x, !x
}

// An operation that also takes another tangent gets zeros.
// CHECK-LABEL: func.func @joined_backward(
// CHECK-NEXT:    %[[ZEROS:.*]] = torch.aten.zeros([4], dtype=f32,
// CHECK-NEXT:    torch.aten.cat([%tangent, %[[ZEROS]]])
func.func @joined(%a: !x, %b: !x) -> !both {
  %g, %h = torch.boundary([%a, %b]) : !x, !x
  %r = torch.aten.cat([%g, %h]) : !both
  func.return %r : !both
}

// A tensor that is written later is not zero, and the write stays.
// CHECK-LABEL: func.func @written_backward(
// CHECK-NEXT:    %[[ZEROS:.*]] = torch.aten.zeros([4], dtype=f32,
// CHECK-NEXT:    %own = torch.aten.clone(%[[ZEROS]])
// CHECK-NEXT:    torch.aten.add_.Tensor(%own, %tangent)
// CHECK-NEXT:    func.return %own
func.func @written(%a: !x, %b: !x) -> !x {
  %g, %h = torch.boundary([%a, %b]) : !x, !x
  %own = torch.aten.clone(%h) : !x
  %same = torch.aten.add_.Tensor(%own, %g) : !x
  func.return %own : !x
}

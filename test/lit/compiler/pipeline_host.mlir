// RUN: ascir-opt %s --lower-to-host | filecheck %s --check-prefixes=CHECK,INFERENCE
// RUN: ascir-opt %s --lower-to-host=training | filecheck %s
// RUN: ascir-opt %s --lower-to-host="training backward" | filecheck %s --check-prefixes=CHECK,BACKWARD
// RUN: ascir-opt %s --after-autograd=backward | filecheck %s --check-prefixes=CHECK,BACKWARD
// RUN: ascir-opt %s --after-autograd=backward --emit=python | filecheck %s --check-prefix=PYTHON

// In training torch has checked the tensors. A backward frees them, so it gets them in a list.
// CHECK-LABEL:    host.forward() {
// INFERENCE-NEXT:   host.check_tensor(%saved,
// CHECK-NEXT:       %r = torch.aten.cumsum(%saved, 0)
// BACKWARD-NEXT:    host.release([%saved])
// CHECK-NEXT:       host.yield([%r])
// PYTHON:      def forward(given):
// PYTHON-NEXT:   (saved,) = given
// PYTHON-NEXT:   given.clear()
!x = !torch.tensor<[8, 8], f32>
func.func @main(%saved: !x) -> !x {
  %r = torch.aten.cumsum(%saved, 0) : !x
  func.return %r : !x
}

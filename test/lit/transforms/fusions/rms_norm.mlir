// RUN: ascir-opt %s --fuse-rms-norm | filecheck %s

!x = !torch.tensor<[batch, 64], f16>
!wide = !torch.tensor<[batch, 64], f32>
!row = !torch.tensor<[batch, 1], f32>
!w = !torch.tensor<[64], f16>

// Llama's spelling: the statistics are in f32, and the weight comes after the cast back.
// CHECK-LABEL: func.func @llama(
// CHECK-SAME:    %[[X:\w+]]: {{.*}}, %[[W:\w+]]:
// CHECK-NEXT:    %[[R:.*]] = npu.rms_norm(%[[X]], weight=%[[W]], eps=1.0e-06, dtype=f16)
// CHECK-NEXT:    func.return %[[R]]
func.func @llama(%x: !x, %w: !w) -> !x {
  %wide = torch.aten._to_copy(%x, dtype=f32) : !wide
  %squares = torch.aten.pow.Tensor_Scalar(%wide, 2) : !wide
  %mean = torch.aten.mean.dim(%squares, [1], true) : !row
  %padded = torch.aten.add.Tensor(%mean, 1.0e-06) : !row
  %scale = torch.aten.rsqrt(%padded) : !row
  %normed = torch.aten.mul.Tensor(%wide, %scale) : !wide
  %narrow = torch.aten._to_copy(%normed, dtype=f16) : !x
  %r = torch.aten.mul.Tensor(%w, %narrow) : !x
  func.return %r : !x
}

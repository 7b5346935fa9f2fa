// RUN: not ascir-opt %s --hoist-to-load --check-inputs 2>&1 | filecheck %s

// One size cannot give two symbols.
// CHECK: error: the size 'a' cannot be read off any input
func.func @unsolved(%x: !torch.tensor<[a*b], f32>) {
  func.return
}

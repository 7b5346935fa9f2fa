// RUN: ascir-opt %s --optimize --before-autograd --lower --pass-statistics -o %t 2>&1 | filecheck %s --match-full-lines

// CHECK: pass statistics:

// --optimize: CSE follows the rules that want single users, and stack-sum precedes slice-concat.
// CHECK-NEXT: functionalize
// CHECK-NEXT: canonicalize-ops
// CHECK-NEXT: dce
// CHECK-NEXT: fuse-recurrences
// CHECK-NEXT: fuse-experts
// CHECK-NEXT: fuse-quantized
// CHECK-NEXT: fuse-matmul-all-reduce
// CHECK-NEXT: fuse-grouped-matmul
// CHECK-NEXT: fuse-stack-sum
// CHECK-NEXT: fuse-slice-concat
// CHECK-NEXT: cse
// CHECK-NEXT: fuse-cache-writes
// CHECK-NEXT: dense-rows
// CHECK-NEXT: fuse-attention
// CHECK-NEXT: hoist-projections
// CHECK-NEXT: fuse-patterns
// CHECK-NEXT: decompose
// CHECK-NEXT: canonicalize-ops
// CHECK-NEXT: cse
// CHECK-NEXT: batch-counters

// --before-autograd: only the fusions that have gradients.
// CHECK-NEXT: dce
// CHECK-NEXT: fuse-grouped-matmul
// CHECK-NEXT: fuse-stack-sum
// CHECK-NEXT: fuse-slice-concat
// CHECK-NEXT: cse
// CHECK-NEXT: dense-rows
// CHECK-NEXT: fuse-attention
// CHECK-NEXT: fuse-differentiable
// CHECK-NEXT: keep-statistics
// CHECK-NEXT: canonicalize-ops
// CHECK-NEXT: cse

// --lower: what no kernel took is expanded after fuse-kernels, and the host reads come last.
// CHECK-NEXT: batch-lookups
// CHECK-NEXT: hoist-router-inputs
// CHECK-NEXT: slice-latents
// CHECK-NEXT: expand-npu
// CHECK-NEXT: expand-loop-kernels
// CHECK-NEXT: dense-inputs
// CHECK-NEXT: cse
// CHECK-NEXT: dce
// CHECK-NEXT: sink-views
// CHECK-NEXT: sink-writes
// CHECK-NEXT: bind-numbers
// CHECK-NEXT: fuse-kernels
// CHECK-NEXT: expand-npu
// CHECK-NEXT: pack-weights
// CHECK-NEXT: fold-views
// CHECK-NEXT: dce
// CHECK-NEXT: cse
// CHECK-NEXT: reduce-in-place
// CHECK-NEXT: tile-kernels
// CHECK-NEXT: lower-segments
// CHECK-NEXT: flag-faults
// CHECK-NEXT: legalize-triton
// CHECK-NEXT: scalarize-tiles
// CHECK-NEXT: merge-kernels
// CHECK-NEXT: slice-caches
// CHECK-NEXT: check-indices
// CHECK-NEXT: hoist-host-reads

// What looks across layers precedes outline-layers, and nothing edits after release-memory.
// CHECK-NEXT: hoist-to-load
// CHECK-NEXT: (S) 2 operations created
// CHECK-NEXT: prepare-weights
// CHECK-NEXT: bufferize
// CHECK-NEXT: cast-formats
// CHECK-NEXT: reuse-buffers
// CHECK-NEXT: outline-layers
// CHECK-NEXT: check-inputs
// CHECK-NEXT: guard-calls
// CHECK-NEXT: pin-dtypes
// CHECK-NEXT: release-memory
// CHECK-NOT: {{.+}}

func.func @empty() {
  func.return
}

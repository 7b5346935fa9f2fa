// RUN: ascir-opt %s -o %t --dce --fuse-stack-sum --cse --mlir-print-ir-before-all 2>&1 \
// RUN:   | filecheck %s --check-prefix=BEFORE-ALL
// RUN: ascir-opt %s -o %t --optimize --mlir-print-ir-before=fuse-stack-sum --mlir-print-ir-after=optimize 2>&1 \
// RUN:   | filecheck %s --check-prefix=NAMED
// RUN: ascir-opt %s -o %t --optimize --lower --print-ir-before=lower-to-host 2>&1 | filecheck %s --check-prefix=NESTED
// RUN: ascir-opt %s -o %t --size-hint batch=8 2>&1 | filecheck %s --check-prefix=HINT
// RUN: ascir-opt %s -o %t --optimize --mlir-print-ir-after-change 2>&1 | filecheck %s --check-prefix=CHANGE
// RUN: ascir-opt %s -o %t --dce --fuse-stack-sum --mlir-pass-statistics 2>&1 | filecheck %s --check-prefix=STATISTICS

// BEFORE-ALL: // IR before dce
// BEFORE-ALL: // IR before fuse-stack-sum
// BEFORE-ALL: torch.aten.stack
// BEFORE-ALL: // IR before cse
// BEFORE-ALL: torch.aten.add.Tensor

// A pipeline's name stands for its first step, or for its last.
// NAMED-NOT: builtin.module
// NAMED:     // IR before fuse-stack-sum
// NAMED:     builtin.module
// NAMED-NOT: builtin.module
// NAMED:     // IR after batch-counters
// NAMED-NOT: // IR

// So does the name of a pipeline inside another.
// NESTED:     // IR before hoist-to-load
// NESTED-NOT: // IR

// HINT: warning: --size-hint: no input has the size 'batch'

// CHANGE-NOT: builtin.module
// CHANGE:     // IR after fuse-stack-sum
// CHANGE-NOT: // IR

// STATISTICS:      pass statistics:
// STATISTICS-NEXT: dce
// STATISTICS-NEXT: fuse-stack-sum
// STATISTICS-NEXT:   (S) 1 rewrites by stack_sum
// STATISTICS-NEXT:   (S) 1 misses of stack_sum
// STATISTICS-NEXT:   (S) 1 operations created
// STATISTICS-NEXT:   (S) 2 operations erased

!x = !torch.tensor<[4, 8], f32>
!stacked = !torch.tensor<[2, 4, 8], f32>

// The first sum fuses. The second is over another axis.
func.func @main(%x: !x, %y: !x) -> (!x, !torch.tensor<[2, 4], f32>) {
  %first = torch.aten.stack([%x, %y]) : !stacked
  %hit = torch.aten.sum.dim_IntList(%first, [0]) : !x
  %second = torch.aten.stack([%y, %x]) : !stacked
  %miss = torch.aten.sum.dim_IntList(%second, [2]) : !torch.tensor<[2, 4], f32>
  func.return %hit, %miss : !x, !torch.tensor<[2, 4], f32>
}

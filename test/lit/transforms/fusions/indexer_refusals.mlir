// Each case changes one line of the program in `indexer.mlir`.

// DEFINE: %{run} = ascir-opt --fuse-indexer --target=cpu --remarks --verify-unchanged -o %t 2>&1

// The scores are rounded to half precision.
// RUN: sed 's/f32/f16/g; s/relu(%%scaled/relu(%%products/' %S/indexer.mlir | %{run} | filecheck %s --check-prefix=HALF
// HALF: missed indexer: the scores are not computed in f32

// Integers may add more than 1 to a count.
// RUN: sed 's/cumsum(%%mask/cumsum(%%ids/' %S/indexer.mlir | %{run} | filecheck %s --check-prefix=COUNTS
// COUNTS: missed indexer: the keys are not proved to be found by counting a mask's tokens

// The places are not consecutive.
// RUN: sed 's/%%range, %%start/%%range, %%range/' %S/indexer.mlir | %{run} | filecheck %s --check-prefix=COUNTS

// The counts are read at other places.
// RUN: sed 's/clamp_min(%%p, 0/clamp_min(%%p, 1/' %S/indexer.mlir | %{run} | filecheck %s --check-prefix=COUNTS

// The places are shifted by another number.
// RUN: sed 's/%%at, %%first/%%at, %%start/' %S/indexer.mlir | %{run} | filecheck %s --check-prefix=FIRST
// FIRST: missed indexer: the places do not start at the first count

// Each token starts a sequence.
// RUN: sed 's/%%steps, 1/%%steps, 0/' %S/indexer.mlir | %{run} | filecheck %s --check-prefix=STARTS
// STARTS: missed indexer: a query's keys may not start at the first

// The ends come from elsewhere.
// RUN: sed 's/%%keys, %%ends/%%keys, %%given/' %S/indexer.mlir | %{run} | filecheck %s --check-prefix=ENDS
// ENDS: missed indexer: a query's keys do not end at its count of tokens

// A negative factor reverses the ranking, and the smallest are no indexer's picks.
// RUN: sed 's/0.25/-0.25/' %S/indexer.mlir | %{run}
// RUN: sed 's/%%allowed, 2/%%allowed, 2, largest=false/' %S/indexer.mlir | %{run}

// An index is never -inf, so no pick is dropped.
// RUN: sed 's/%%top#0, -inf/%%top#1, -inf/' %S/indexer.mlir | %{run}

// The mask keeps more keys than the picks, or the -1s too.
// RUN: sed 's/9\], false/9], true/' %S/indexer.mlir | ascir-opt --fuse-indexer --fuse-any-pick | filecheck %s
// RUN: sed 's/%%is_valid, %%picks, 8/%%is_valid, %%picks, 7/' %S/indexer.mlir | ascir-opt --fuse-indexer --fuse-any-pick | filecheck %s
// CHECK: npu.pick_keys
// CHECK: torch.aten.any.dim

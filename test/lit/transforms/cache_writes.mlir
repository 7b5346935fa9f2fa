// RUN: ascir-opt %s --fuse-cache-writes | filecheck %s

!cache = !torch.tensor<[2, 4, 32, 64], f16>
!new = !torch.tensor<[2, 4, tokens, 64], f16>
!places = !torch.tensor<[tokens], i64>
!slots = !torch.tensor<[32, 64], f16>
!rows = !torch.tensor<[tokens, 64], f16>

// transformers' static cache: keys and values go to the same places, so they are one write.
// CHECK-LABEL: func.func @keys_and_values(
// CHECK-NEXT:  %[[V_PERMUTE:.*]] = torch.aten.permute(%v, [2, 0, 1, 3])
// CHECK-NEXT:  %[[K_PERMUTE:.*]] = torch.aten.permute(%k, [2, 0, 1, 3])
// CHECK-NEXT:  %[[KEYS:.*]], %[[VALUES:.*]] = npu.cache_write([%keys, %values], [%[[K_PERMUTE]], %[[V_PERMUTE]]], [%places], axes=[2])
// CHECK-NEXT:  func.return %[[KEYS]], %[[VALUES]]
func.func @keys_and_values(
    %keys: !cache {torch.weight = #torch.literal<"keys">},
    %values: !cache {torch.weight = #torch.literal<"values">}, %k: !new, %v: !new, %places: !places
) -> (!cache, !cache) {
  %0 = torch.aten.index_copy_(%keys, 2, %places, %k) : !cache
  %1 = torch.aten.index_copy_(%values, 2, %places, %v) : !cache
  func.return %0, %1 : !cache, !cache
}

// Indexing counts a negative index from the end, where `index_copy_` raises.
// CHECK-LABEL: func.func @index_put_wraps(
// CHECK-NEXT:  %[[R:.*]] = npu.cache_write([%cache], [%rows], [%places], axes=[0], wraps=true)
// CHECK-NEXT:  func.return %[[R]]
func.func @index_put_wraps(%cache: !slots, %rows: !rows, %places: !places) -> !slots {
  %r = torch.aten.index_put_(%cache, [%places], %rows) : !slots
  func.return %r : !slots
}

// Each sequence has its own places, so two axes are indexed.
// CHECK-LABEL: func.func @by_sequence(
// CHECK-NEXT:  npu.cache_write([%cache], [%rows], [%sequences, %places], axes=[0, 2], wraps=true)
func.func @by_sequence(
    %cache: !cache, %rows: !torch.tensor<[2, tokens, 4, 64], f16>,
    %sequences: !torch.tensor<[2, 1], i64>, %places: !torch.tensor<[2, tokens], i64>
) -> !cache {
  %r = torch.aten.index_put_(%cache, [%sequences, none, %places], %rows) : !cache
  func.return %r : !cache
}

// One row is broadcast to every place.
// CHECK-LABEL: func.func @broadcast_row(
// CHECK-NEXT:  %[[EXPAND:.*]] = torch.aten.expand(%row, [tokens, 64])
// CHECK-NEXT:  npu.cache_write([%cache], [%[[EXPAND]]], [%places], axes=[0], wraps=true)
func.func @broadcast_row(
    %cache: !slots, %row: !torch.tensor<[64], f16>, %places: !places
) -> !slots {
  %r = torch.aten.index_put_(%cache, [%places], %row) : !slots
  func.return %r : !slots
}

// Writes to different places stay two.
// CHECK-LABEL: func.func @other_places(
// CHECK-NEXT:  npu.cache_write([%keys], [%k], [%places], axes=[0], wraps=true)
// CHECK-NEXT:  npu.cache_write([%values], [%v], [%others], axes=[0], wraps=true)
func.func @other_places(
    %keys: !slots {torch.weight = #torch.literal<"keys">},
    %values: !slots {torch.weight = #torch.literal<"values">}, %k: !rows, %v: !rows,
    %places: !places, %others: !places
) -> !slots {
  %0 = torch.aten.index_put_(%keys, [%places], %k) : !slots
  %1 = torch.aten.index_put_(%values, [%others], %v) : !slots
  func.return %1 : !slots
}

// Two writes to one tensor keep their order.
// CHECK-LABEL: func.func @one_tensor(
// CHECK-NEXT:  npu.cache_write([%keys], [%k], [%places], axes=[0], wraps=true)
// CHECK-NEXT:  npu.cache_write([%keys], [%v], [%places], axes=[0], wraps=true)
func.func @one_tensor(
    %keys: !slots {torch.weight = #torch.literal<"keys">}, %k: !rows, %v: !rows, %places: !places
) -> !slots {
  %0 = torch.aten.index_put_(%keys, [%places], %k) : !slots
  %1 = torch.aten.index_put_(%keys, [%places], %v) : !slots
  func.return %1 : !slots
}

// The second write's rows are read from the first cache.
// CHECK-LABEL: func.func @second_reads_the_first(
// CHECK-NEXT:  npu.cache_write([%keys], [%k], [%places], axes=[0], wraps=true)
// CHECK-NEXT:  %[[V:.*]] = torch.aten.slice.Tensor(%keys, start=0, end=2)
// CHECK-NEXT:  npu.cache_write([%values], [%[[V]]], [%places], axes=[0], wraps=true)
func.func @second_reads_the_first(
    %keys: !slots {torch.weight = #torch.literal<"keys">},
    %values: !slots {torch.weight = #torch.literal<"values">}, %k: !torch.tensor<[2, 64], f16>,
    %places: !torch.tensor<[2], i64>
) -> !slots {
  %0 = torch.aten.index_put_(%keys, [%places], %k) : !slots
  %v = torch.aten.slice.Tensor(%keys, 0, 0, 2) : !torch.tensor<[2, 64], f16>
  %1 = torch.aten.index_put_(%values, [%places], %v) : !slots
  func.return %1 : !slots
}

// One call has one meaning for a negative index.
// CHECK-LABEL: func.func @only_one_wraps(
// CHECK-NEXT:  npu.cache_write([%keys], [%k], [%places], axes=[0])
// CHECK-NEXT:  npu.cache_write([%values], [%v], [%places], axes=[0], wraps=true)
func.func @only_one_wraps(
    %keys: !slots {torch.weight = #torch.literal<"keys">},
    %values: !slots {torch.weight = #torch.literal<"values">}, %k: !rows, %v: !rows,
    %places: !places
) -> !slots {
  %0 = torch.aten.index_copy_(%keys, 0, %places, %k) : !slots
  %1 = torch.aten.index_put_(%values, [%places], %v) : !slots
  func.return %1 : !slots
}

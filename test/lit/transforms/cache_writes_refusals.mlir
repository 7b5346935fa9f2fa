// RUN: ascir-opt %s --fuse-cache-writes --verify-diagnostics --verify-unchanged

!cache = !torch.tensor<[32, 64], f16>
!rows = !torch.tensor<[2, 64], f16>
!places = !torch.tensor<[2], i64>

// A temporary is no cache.
func.func @temporary(%x: !cache, %rows: !rows, %places: !places) -> !cache {
  %copy = torch.aten.neg(%x) : !cache
  %r = torch.aten.index_put_(%copy, [%places], %rows) : !cache
  func.return %r : !cache
}

// A vector has no rows.
func.func @vector(
    %cache: !torch.tensor<[32], f16>, %new: !torch.tensor<[2], f16>, %places: !places
) -> !torch.tensor<[32], f16> {
  %r = torch.aten.index_put_(%cache, [%places], %new) : !torch.tensor<[32], f16>
  func.return %r : !torch.tensor<[32], f16>
}

// The kernel only stores.
func.func @accumulates(%cache: !cache, %rows: !rows, %places: !places) -> !cache {
  // expected-remark @below {{missed cache_write: it adds to what is there}}
  %r = torch.aten.index_put_(%cache, [%places], %rows, accumulate=true) : !cache
  func.return %r : !cache
}

// A mask picks a number of rows that depends on its contents.
func.func @mask(
    %cache: !cache, %row: !torch.tensor<[64], f16>, %picked: !torch.tensor<[32], bool>
) -> !cache {
  // expected-remark @below {{missed cache_write: it selects by a mask}}
  %r = torch.aten.index_put_(%cache, [%picked], %row) : !cache
  func.return %r : !cache
}

// The last axis is indexed too.
func.func @single_elements(
    %cache: !cache, %new: !torch.tensor<[2], f16>, %places: !places
) -> !cache {
  // expected-remark @below {{missed cache_write: it writes single elements, not rows}}
  %r = torch.aten.index_put_(%cache, [%places, %places], %new) : !cache
  func.return %r : !cache
}

// Every row of this view is the same memory.
func.func @overlaps_itself(
    %row: !torch.tensor<[1, 64], f16>, %rows: !rows, %places: !places
) -> !cache {
  %cache = torch.aten.expand(%row, [32, 64]) : !cache
  // expected-remark @below {{missed cache_write: the tensor overlaps itself}}
  %r = torch.aten.index_put_(%cache, [%places], %rows) : !cache
  func.return %r : !cache
}

// The two indices may differ in length.
func.func @unproved_indices(
    %cache: !torch.tensor<[8, 32, 64], f16>, %row: !torch.tensor<[64], f16>,
    %i: !torch.tensor<[m], i64>, %j: !torch.tensor<[n], i64>
) -> !torch.tensor<[8, 32, 64], f16> {
  // expected-remark @below {{missed cache_write: the indices may not broadcast}}
  %r = torch.aten.index_put_(%cache, [%i, %j], %row) : !torch.tensor<[8, 32, 64], f16>
  func.return %r : !torch.tensor<[8, 32, 64], f16>
}

// There may be more rows than places.
func.func @unproved_rows(
    %cache: !cache, %rows: !torch.tensor<[n, 64], f16>, %places: !places
) -> !cache {
  // expected-remark @below {{missed cache_write: the rows are not proved to fit}}
  %r = torch.aten.index_put_(%cache, [%places], %rows) : !cache
  func.return %r : !cache
}

// Neither a kernel nor the vendor writes this dtype.
func.func @no_kernel(
    %cache: !torch.tensor<[32, 64], f64>, %rows: !torch.tensor<[2, 64], f64>, %places: !places
) -> !torch.tensor<[32, 64], f64> {
  // expected-remark @below {{missed cache_write: cache_write_kernel: kernels for ascend910b do not take f64; npu_scatter_pa_kv_cache: it writes keys and values of one type together}}
  %r = torch.aten.index_put_(%cache, [%places], %rows) : !torch.tensor<[32, 64], f64>
  func.return %r : !torch.tensor<[32, 64], f64>
}

// RUN: ascir-opt %s --fuse-grouped-matmul="max-groups=200" --verify-diagnostics --verify-unchanged
// RUN: ascir-opt %s --fuse-grouped-matmul="max-groups=128" | filecheck %s

!x = !torch.tensor<[8, 8], f16>
!all = !torch.tensor<[8, 1032], f16>

// The option does not lift the vendor's limit of 128 groups. Within that limit, the matmuls fuse.
// CHECK-LABEL: func.func @one_matmul_too_many(
// CHECK-NEXT:  npu.grouped_matmul(
func.func @one_matmul_too_many(%x: !x) -> !all {
  // expected-remark @below {{missed grouped_matmul: npu_grouped_matmul: there are more than 128 groups}}
  %0 = torch.aten.mm(%x, %x) : !x
  %1 = torch.aten.mm(%x, %x) : !x
  %2 = torch.aten.mm(%x, %x) : !x
  %3 = torch.aten.mm(%x, %x) : !x
  %4 = torch.aten.mm(%x, %x) : !x
  %5 = torch.aten.mm(%x, %x) : !x
  %6 = torch.aten.mm(%x, %x) : !x
  %7 = torch.aten.mm(%x, %x) : !x
  %8 = torch.aten.mm(%x, %x) : !x
  %9 = torch.aten.mm(%x, %x) : !x
  %10 = torch.aten.mm(%x, %x) : !x
  %11 = torch.aten.mm(%x, %x) : !x
  %12 = torch.aten.mm(%x, %x) : !x
  %13 = torch.aten.mm(%x, %x) : !x
  %14 = torch.aten.mm(%x, %x) : !x
  %15 = torch.aten.mm(%x, %x) : !x
  %16 = torch.aten.mm(%x, %x) : !x
  %17 = torch.aten.mm(%x, %x) : !x
  %18 = torch.aten.mm(%x, %x) : !x
  %19 = torch.aten.mm(%x, %x) : !x
  %20 = torch.aten.mm(%x, %x) : !x
  %21 = torch.aten.mm(%x, %x) : !x
  %22 = torch.aten.mm(%x, %x) : !x
  %23 = torch.aten.mm(%x, %x) : !x
  %24 = torch.aten.mm(%x, %x) : !x
  %25 = torch.aten.mm(%x, %x) : !x
  %26 = torch.aten.mm(%x, %x) : !x
  %27 = torch.aten.mm(%x, %x) : !x
  %28 = torch.aten.mm(%x, %x) : !x
  %29 = torch.aten.mm(%x, %x) : !x
  %30 = torch.aten.mm(%x, %x) : !x
  %31 = torch.aten.mm(%x, %x) : !x
  %32 = torch.aten.mm(%x, %x) : !x
  %33 = torch.aten.mm(%x, %x) : !x
  %34 = torch.aten.mm(%x, %x) : !x
  %35 = torch.aten.mm(%x, %x) : !x
  %36 = torch.aten.mm(%x, %x) : !x
  %37 = torch.aten.mm(%x, %x) : !x
  %38 = torch.aten.mm(%x, %x) : !x
  %39 = torch.aten.mm(%x, %x) : !x
  %40 = torch.aten.mm(%x, %x) : !x
  %41 = torch.aten.mm(%x, %x) : !x
  %42 = torch.aten.mm(%x, %x) : !x
  %43 = torch.aten.mm(%x, %x) : !x
  %44 = torch.aten.mm(%x, %x) : !x
  %45 = torch.aten.mm(%x, %x) : !x
  %46 = torch.aten.mm(%x, %x) : !x
  %47 = torch.aten.mm(%x, %x) : !x
  %48 = torch.aten.mm(%x, %x) : !x
  %49 = torch.aten.mm(%x, %x) : !x
  %50 = torch.aten.mm(%x, %x) : !x
  %51 = torch.aten.mm(%x, %x) : !x
  %52 = torch.aten.mm(%x, %x) : !x
  %53 = torch.aten.mm(%x, %x) : !x
  %54 = torch.aten.mm(%x, %x) : !x
  %55 = torch.aten.mm(%x, %x) : !x
  %56 = torch.aten.mm(%x, %x) : !x
  %57 = torch.aten.mm(%x, %x) : !x
  %58 = torch.aten.mm(%x, %x) : !x
  %59 = torch.aten.mm(%x, %x) : !x
  %60 = torch.aten.mm(%x, %x) : !x
  %61 = torch.aten.mm(%x, %x) : !x
  %62 = torch.aten.mm(%x, %x) : !x
  %63 = torch.aten.mm(%x, %x) : !x
  %64 = torch.aten.mm(%x, %x) : !x
  %65 = torch.aten.mm(%x, %x) : !x
  %66 = torch.aten.mm(%x, %x) : !x
  %67 = torch.aten.mm(%x, %x) : !x
  %68 = torch.aten.mm(%x, %x) : !x
  %69 = torch.aten.mm(%x, %x) : !x
  %70 = torch.aten.mm(%x, %x) : !x
  %71 = torch.aten.mm(%x, %x) : !x
  %72 = torch.aten.mm(%x, %x) : !x
  %73 = torch.aten.mm(%x, %x) : !x
  %74 = torch.aten.mm(%x, %x) : !x
  %75 = torch.aten.mm(%x, %x) : !x
  %76 = torch.aten.mm(%x, %x) : !x
  %77 = torch.aten.mm(%x, %x) : !x
  %78 = torch.aten.mm(%x, %x) : !x
  %79 = torch.aten.mm(%x, %x) : !x
  %80 = torch.aten.mm(%x, %x) : !x
  %81 = torch.aten.mm(%x, %x) : !x
  %82 = torch.aten.mm(%x, %x) : !x
  %83 = torch.aten.mm(%x, %x) : !x
  %84 = torch.aten.mm(%x, %x) : !x
  %85 = torch.aten.mm(%x, %x) : !x
  %86 = torch.aten.mm(%x, %x) : !x
  %87 = torch.aten.mm(%x, %x) : !x
  %88 = torch.aten.mm(%x, %x) : !x
  %89 = torch.aten.mm(%x, %x) : !x
  %90 = torch.aten.mm(%x, %x) : !x
  %91 = torch.aten.mm(%x, %x) : !x
  %92 = torch.aten.mm(%x, %x) : !x
  %93 = torch.aten.mm(%x, %x) : !x
  %94 = torch.aten.mm(%x, %x) : !x
  %95 = torch.aten.mm(%x, %x) : !x
  %96 = torch.aten.mm(%x, %x) : !x
  %97 = torch.aten.mm(%x, %x) : !x
  %98 = torch.aten.mm(%x, %x) : !x
  %99 = torch.aten.mm(%x, %x) : !x
  %100 = torch.aten.mm(%x, %x) : !x
  %101 = torch.aten.mm(%x, %x) : !x
  %102 = torch.aten.mm(%x, %x) : !x
  %103 = torch.aten.mm(%x, %x) : !x
  %104 = torch.aten.mm(%x, %x) : !x
  %105 = torch.aten.mm(%x, %x) : !x
  %106 = torch.aten.mm(%x, %x) : !x
  %107 = torch.aten.mm(%x, %x) : !x
  %108 = torch.aten.mm(%x, %x) : !x
  %109 = torch.aten.mm(%x, %x) : !x
  %110 = torch.aten.mm(%x, %x) : !x
  %111 = torch.aten.mm(%x, %x) : !x
  %112 = torch.aten.mm(%x, %x) : !x
  %113 = torch.aten.mm(%x, %x) : !x
  %114 = torch.aten.mm(%x, %x) : !x
  %115 = torch.aten.mm(%x, %x) : !x
  %116 = torch.aten.mm(%x, %x) : !x
  %117 = torch.aten.mm(%x, %x) : !x
  %118 = torch.aten.mm(%x, %x) : !x
  %119 = torch.aten.mm(%x, %x) : !x
  %120 = torch.aten.mm(%x, %x) : !x
  %121 = torch.aten.mm(%x, %x) : !x
  %122 = torch.aten.mm(%x, %x) : !x
  %123 = torch.aten.mm(%x, %x) : !x
  %124 = torch.aten.mm(%x, %x) : !x
  %125 = torch.aten.mm(%x, %x) : !x
  %126 = torch.aten.mm(%x, %x) : !x
  %127 = torch.aten.mm(%x, %x) : !x
  %128 = torch.aten.mm(%x, %x) : !x
  %r = torch.aten.cat([
    %0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14,
    %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29,
    %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44,
    %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59,
    %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74,
    %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, %86, %87, %88, %89,
    %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, %104,
    %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, %118, %119,
    %120, %121, %122, %123, %124, %125, %126, %127, %128
  ], 1) : !all
  func.return %r : !all
}

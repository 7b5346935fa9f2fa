// RUN: not ascir-opt %s --split-input-file --shard=tensor-parallel=2 2>&1 | filecheck %s

// CHECK: cannot split the heads or channels of the matmul at {{.*}} among 2 ranks; they divide among 3 or 9
!x = !torch.tensor<[9, 9], f16>
func.func @odd(%x: !x, %a: !x {torch.weight = #torch.literal<"a">}, %b: !x {torch.weight = #torch.literal<"b">}) -> !x {
  %h = torch.aten.mm(%x, %a) : !x
  %y = torch.aten.mm(%h, %b) : !x
  func.return %y : !x
}

// -----

// CHECK: nothing in the program can be split among 2 ranks: {{.*}}aten.cumsum at {{.*}}: it needs the whole axis
!x = !torch.tensor<[8, 8], f16>
func.func @needed_whole(%x: !x, %a: !x {torch.weight = #torch.literal<"a">}, %b: !x {torch.weight = #torch.literal<"b">}) -> (!x, !x) {
  %h = torch.aten.mm(%x, %a) : !x
  %y = torch.aten.mm(%h, %b) : !x
  %z = torch.aten.cumsum(%h, 1) : !x
  func.return %y, %z : !x, !x
}

// -----

// CHECK: nothing in the program can be split among 2 ranks: {{.*}}the program writes a tensor that stays whole
!x = !torch.tensor<[8, 8], f16>
func.func @written_input(%x: !x, %cache: !x, %a: !x {torch.weight = #torch.literal<"a">}, %b: !x {torch.weight = #torch.literal<"b">}) -> !x {
  %h = torch.aten.mm(%x, %a) : !x
  %kept = torch.aten.copy_(%cache, %h) : !x
  %y = torch.aten.mm(%kept, %b) : !x
  func.return %y : !x
}

// -----

// CHECK: cannot split the program: aten.rand_like draws random numbers
!x = !torch.tensor<[8, 8], f16>
func.func @random(%x: !x) -> !x {
  %y = torch.aten.rand_like(%x) : !x
  func.return %y : !x
}

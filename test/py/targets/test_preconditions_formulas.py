"""A generated kernel takes an operation only where its formula is eager's, and can be built."""

from ir_pairs import assert_only_the_hit_is_taken, each_case

X, IMAGE = "f32[4, 8]", "f32[2, 2, 2, 2]"


def same(name, dtype, rest=""):
    return f"aten.{name}({dtype}[8]{rest}) : {dtype}[8]"


ELEMENTWISE = {
    "add_kernel": [
        ("a 0-d f32 operand meets f16", same("add.Tensor", "f16", ", {f16|f32}[]")),
        ("it is arithmetic on bool", same("add.Tensor", "{i8|bool}", ", bool[8]")),
        ("alpha is not 1", same("add.Tensor", "{i32|f32}", ", i32[8], alpha=3")),
        ("300 is not a constant of type i8", same("add.Tensor", "i8", ", {100|300}")),
        ("the broadcast cannot be proved", "aten.add.Tensor(f32[n], f32[{n|m}]) : f32[n]"),
        ("no run-time number as i32", "aten.add.Tensor({f32|i32}[n], n) : {f32|i32}[n]"),
    ],
    "exact_function_kernel": [
        ("the result is not floating point", same("floor", "{f32|i32}")),
        ("the dtype changes", "aten.abs({f32|c64}[8]) : f32[8]"),
    ],
    "gelu_kernel": [
        ("no known approximation", same("gelu", "f32", ', approximate="{tanh|sigmoid}"')),
    ],
    "power_kernel": [("neither 2 nor 3", same("pow.Tensor_Scalar", "f32", ", {3|4}"))],
    "compare_kernel": [
        ("the left operand is a number", "aten.lt.Tensor({f32[8], 2|2, f32[8]}) : bool[8]"),
        ("it compares bools", "aten.lt.Tensor({i8|bool}[8], {i8|bool}[8]) : bool[8]"),
        ("the dtypes differ", "aten.lt.Tensor(f32[8], {f32|f64}[8]) : bool[8]"),
    ],
    "multiply_kernel": [("a single i32 factor", same("mul.Tensor", "f16", ", i32[{8|1}]"))],
    "logic_kernel": [
        ("bits of integers", same("bitwise_or.Tensor", "{bool|i32}", ", bool[8]")),
        ("a 0-d i32 operand meets i8", "aten.logical_or(i8[8], {i8|i32}[]) : bool[8]"),
    ],
    "invert_kernel": [("bits of integers", same("bitwise_not", "{bool|i32}"))],
}
MOVEMENT = {
    "slice_kernel": [
        ("the step is symbolic", "aten.slice.Tensor(f32[n + 1], 0, 0, 1, {1|n + 1}) : f32[1]"),
        ("not proved to lie inside", "aten.slice.Tensor(f32[n + {2|1}], 0, 0, 2) : f32[2]"),
    ],
    "select_kernel": [
        ("not proved to lie inside", "aten.select.int(f32[n + 1], 0, {0|1}) : f32[]")
    ],
    "reshape_kernel": [
        ("counts are not proved equal", "aten.reshape(f32[n, 2], [-1]) : f32[{2*n|min(2*n, 8)}]"),
    ],
    "expand_kernel": [
        ("the broadcast cannot be proved", "aten.expand(f32[{1|n}], [8]) : f32[8]"),
    ],
    "duplicate_kernel": [
        ("the type of the result cannot be proved", "aten.clone(f32[n]) : f32[{n|min(n, 8)}]"),
    ],
    "overwrite_kernel": [("the source is a number", same("copy", "f32", ", {f32[]|2.0}"))],
    "cast_kernel": [
        ("depends on the machine", "aten._to_copy({i8|f32}[8], dtype=i32) : i32[8]"),
        (
            "'memory_format' is not at its default",
            f"aten._to_copy({IMAGE}{{|, memory_format=torch.channels_last}}) : {IMAGE}",
        ),
    ],
    "fill_kernel": [
        (
            "not a plain tensor on the device",
            'aten.full([8], 1.0, dtype=f32, device=device{|("npu:1")}) : f32[8]',
        ),
    ],
    "embedding_kernel": [
        ("no floating-point matrix", "aten.embedding({f32|i32}[9, 8], i64[4]) : {f32|i32}[4, 8]"),
        ("the indices are not integers", f"aten.embedding(f32[9, 8], {{i32|f32}}[4]) : {X}"),
        ("the table may be empty", f"aten.embedding(f32[n{{ + 1|}}, 8], i64[4]) : {X}"),
    ],
    "cat_kernel": [
        ("sizes are not proved equal", "aten.cat([f32[n, 4], f32[{n|m}, 4]], 1) : f32[n, 8]"),
    ],
}
REDUCTIONS = {
    "total_kernel": [
        ("it is not over one axis", "aten.sum.dim_IntList(f32[8, 1, 8], [2{|, 1}]) : f32[8{, 1|}]"),
        ("not floating point", "aten.sum.dim_IntList({f32|i64}[4, 8], [1]) : {f32|i64}[4]"),
    ],
    "extreme_kernel": [("the axis may be empty", "aten.amax(f32[4, n{ + 1|}], [1]) : f32[4]")],
    "any_kernel": [("it is not over the last axis", "aten.any.dim(bool[8, 8], {1|0}) : bool[8]")],
    "layer_norm_kernel": [
        ("it is not over the last axis", f"aten.layer_norm({X}, [{{|4, }}8]) : {X}"),
    ],
}
TARGETS = {
    "negate_kernel": [
        ("a tensor is empty", "aten.neg(f32[{1|0}]) : f32[{1|0}]"),
        ("do not compute in i8", same("neg", "{i32|i8}"), "ascend910b"),
    ],
    "function_kernel": [
        ("ATen's log is faster on cpu", same("log", "f32"), "{cuda|cpu}"),
        ("kernels have exp in f32 only", same("exp", "{f32|f64}")),
        ("ascend310p has no kernel compiler", same("exp", "f32"), "{cpu|ascend310p}"),
    ],
}


@each_case(ELEMENTWISE | MOVEMENT | REDUCTIONS | TARGETS, target="cpu")
def test_a_formula_is_refused_just_outside_its_domain(subject, reason, text, target):
    assert_only_the_hit_is_taken(subject, text, reason, target)

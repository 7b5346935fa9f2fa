"""Each of the vendor's operators takes a call inside its contract, and none a step outside it."""

from ir_pairs import assert_only_the_hit_is_taken, each_case

A2, A3, P310 = "ascend910b", "ascend910_93", "ascend310p"
NOT_A3, NOT_310P, NOT_CPU = (f"{{{A2}|{other}}}" for other in (A3, P310, "cpu"))
RANK_8_OR_9 = "f16[{|1, }1, 1, 1, 1, 1, 1, 2, 16]"


def up_to(limit):
    return f"{{{limit}|{limit + 1}}}"


def gelu(kind, x="f16[4, 16]"):
    return f'npu.gelu({x}, kind="{kind}", dtype={x.partition("[")[0]}) : {x}'


def glu(activation, operands="f16[4, 16]", gate_first="true"):
    options = f'activation="{activation}", gate_first={gate_first}, dtype=f16'
    return f"npu.glu({operands}, {options}) : f16[4, 8]"


SEPARATE_HALVES = "{f16[4, 16]|f16[4, 8], f16[4, 8]}"
ACTIVATIONS = {
    "npu_gelu": [
        ("has no documented npu_gelu", gelu("erf"), NOT_A3),
        ("it has no quick GELU", gelu("{tanh|quick}")),
        ("it takes ranks 1 to 8", gelu("erf", RANK_8_OR_9)),
        ("ascend310p has no bf16", gelu("erf", "bf16[4, 16]"), NOT_310P),
        ("a size is 0", gelu("erf", "f16[{1|0}, 16]")),
    ],
    "npu_fast_gelu": [
        ("ascend310p has no quick GELU", gelu("quick"), NOT_310P),
        ("it differs from tanh GELU", gelu("{quick|tanh}")),
    ],
    "aten_gelu": [
        ("it has no quick GELU", gelu("{tanh|quick}"), "cpu"),
        ("npu_gelu says which GELU it means", gelu("tanh"), f"{{{A3}|{A2}}}"),
        ("it always computes tanh GELU", gelu("{tanh|erf}"), A3),
    ],
    "npu_swiglu": [
        ("has no documented npu_swiglu", glu("silu"), NOT_310P),
        ("the activation is not SiLU", glu("{silu|erf}")),
        ("not the halves of one tensor", glu("silu", SEPARATE_HALVES)),
        ("it activates the first half", glu("silu", gate_first="{true|false}")),
    ],
    "npu_geglu": [
        ("cpu has no npu_geglu", glu("erf"), NOT_CPU),
        ("neither erf nor tanh GELU", glu("{tanh|quick}")),
        ("not the halves of one tensor", glu("erf", SEPARATE_HALVES)),
    ],
}


def rms_norm(x="f16[4, 16]"):
    return f"npu.rms_norm({x}, eps=0.1, dtype=f16) : {x}"


def add_norm(x="f16[4, 16]", weight="none"):
    return f"npu.add_rms_norm({x}, {x}, {weight}, eps=0.1) : {x}, {x}"


def group_norm(x="f16[4, 16]", eps="0.1"):
    return f"npu.group_norm_silu({x}, groups=1, eps={eps}) : {x}"


NORMS = {
    "npu_rms_norm": [
        ("cpu has no RMSNorm operator", rms_norm(), NOT_CPU),
        ("it takes ranks 2 to 8", rms_norm("f16[{1, |}16]")),
        ("a row holds at least 32 bytes", rms_norm("f16[4, {16|15}]"), P310),
    ],
    "npu_add_norm": [
        ("cpu has no fused add and norm", add_norm(), NOT_CPU),
        ("it takes ranks 1 to 8", add_norm(RANK_8_OR_9)),
        ("a row holds at least 32 bytes", add_norm("f16[4, {16|15}]"), P310),
        ("the weight is f32, not f16", add_norm(weight="{f16|f32}[16]")),
    ],
    "npu_group_norm_silu": [
        ("has no documented GroupNorm with SiLU", group_norm(), NOT_A3),
        ("it takes ranks 2 to 8", group_norm(RANK_8_OR_9)),
        ("eps is not positive", group_norm(eps="{0.1|0.0}")),
    ],
}


def rotary(rows="2, 3, 5", table="5", depth=128, unit="true", interleaved="false"):
    x, turns = f"f16[{rows}, {depth}]", f"f16[{table}, {depth}]"
    options = f"interleaved={interleaved}, unit_tables={unit}, dtype=f16"
    return f"npu.rotary({x}, {turns}, {turns}, {options}) : {x}"


ROTARY = {
    "npu_rotary_mul_backward": [
        (
            "the batch must be below the length",
            rotary("{4|5}, 3, 5", "{4|5}, 1, 5").replace("rotary", "rotary_backward"),
        ),
    ],
    "npu_rotary_mul": [
        ("cpu has no rotary operator", rotary(), NOT_CPU),
        ("it takes ranks 1 to 4", rotary("{|2, }2, 3, 5")),
        ("not proved to lie in [-1, 1]", rotary(unit="{true|false}")),
        ("the depth is 896 or more", rotary(depth="{894|896}")),
        ("310P turns halves of 128 only", rotary(depth="{128|64}"), P310),
        ("310P turns halves", rotary(interleaved="{false|true}"), P310),
        ("the tables broadcast in another way", rotary(table="{1|3}, 5")),
        ("the heads, 1000, is above 999", rotary("2, {999|1000}, 5")),
    ],
}


def attention(heads=4, key_heads=0, batch=2, queries=16, keys=16, depth=64, dtype="f16", more=""):
    q = f"{dtype}[{batch}, {heads}, {queries}, {depth}]"
    k = f"{dtype}[{batch}, {key_heads or heads}, {keys}, {depth}]"
    return f"npu.attention({q}, {k}, {k}{more}, scale=0.5) : {q}"


def sdpa(dtype="f16", depth=64, key_batch=2, mask="none"):
    q, k = (f"{dtype}[{batch}, 4, 16, {depth}]" for batch in (2, key_batch))
    return f"aten.scaled_dot_product_attention({q}, {k}, {k}, {mask}) : {q}"


def paged(depth):
    q, cache = f"f16[2, 4, 8, {depth}]", f"f16[3, 4, 128, {depth}]"
    operands = f"{q}, {cache}, {cache}, i32[2, 2], bool[2, 1, 8, 256]"
    return f"npu.paged_attention({operands}, scale=0.5) : {q}"


CAUSAL = ", causal=true"
ATTENTION = {
    "npu_paged_attention_score": [("at depths 64 and 128", paged("{64|96}"))],
    "npu_fusion_attention": [
        ("the batch, 2000001,", attention(batch=up_to(2_000_000))),
        ("queries, 1000001,", attention(queries=up_to(1_000_000))),
        ("keys, 1000001,", attention(keys=up_to(1_000_000))),
    ],
    "npu_fused_infer_attention_score": [
        ("is not a multiple of 16", attention(depth="{16|24}")),
        ("more than 64 query heads", attention("{64|65}", key_heads=1)),
        ("the heads are too wide in all", attention("{127|128}", depth=512)),
        ("the mask differs between heads", attention(more=", bool[{1|4}, 16, 16]")),
        ("causal mode is ignored for one query", attention(queries="{2|1}", more=CAUSAL)),
        ("the batch, 65537,", attention(batch=up_to(65536))),
        ("queries, 20000001,", attention(queries=up_to(20_000_000))),
        ("keys, 262145,", attention(keys=up_to(262144))),
    ],
    "npu_prompt_flash_attention": [
        ("it takes f16, not f32", attention(dtype="{f16|f32}"), P310),
        ("ascend310p has no bf16", attention(dtype="{f16|bf16}"), P310),
        ("the batch, 129,", attention(batch=up_to(128)), P310),
        ("queries, 65536,", attention(queries=up_to(65535)), P310),
        ("keys, 65536,", attention(keys=up_to(65535)), P310),
        ("a mask must be square", attention(keys="{16|32}", more=CAUSAL), P310),
        ("in sixteens", attention(queries="{16|8}", keys="{16|8}", more=CAUSAL), P310),
    ],
    "fused_sdpa": [
        ("has no fused kernel behind this call", sdpa(), NOT_310P),
        ("not f64", sdpa("{f32|f64}")),
        ("does not fuse an additive mask", sdpa(mask="{bool|f16}[16, 16]")),
        ("does not fuse a broadcast batch", sdpa(key_batch="{2|1}")),
        ("up to a depth of 512", sdpa(depth="{512|513}")),
        ("the depth must be a multiple of 4", sdpa("f32", depth="{8|6}")),
    ],
}


def product(call, rows=4, inner=4, columns=4):
    operands = f"f16[{rows}, {inner}]", f"f16[{inner}, {columns}]"
    return f"{call.format(*operands)} : f16[{rows}, {columns}]"


GROUPED, REDUCED = "npu.grouped_matmul([{}], [{}])", 'npu.matmul_all_reduce({}, {}, group_name="0")'
X = "f16[4, 4]"
MANY = f"{'%x, ' * 127}%x{{|, %x}}"


def int8_product(inner=4, columns=4):
    operands = f"i8[4, {inner}], i8[{inner}, {columns}]"
    return f"npu.int8_matmul({operands}, dtype=i32) : i32[4, {columns}]"


PRODUCTS = {
    "npu_quant_matmul": [
        ("the inner size, 65536,", int8_product(inner=up_to(65535))),
        ("the weight is empty", int8_product(columns="{65536|0}")),
        ("the weight's size is symbolic", int8_product(columns="{4|n}")),
    ],
    "npu_mm_all_reduce_base": [
        ("rows, 2147483648,", product(REDUCED, rows=up_to(2**31 - 1))),
        ("width, 2147483648,", product(REDUCED, columns=up_to(2**31 - 1))),
        ("not for a single token", product(REDUCED, rows="{2|1}")),
    ],
    "npu_grouped_matmul": [
        ("the number of rows is 0", product(GROUPED, rows="{1|0}")),
        ("the inner size, 65536,", product(GROUPED, inner=up_to(65535))),
        ("the output width, 65536,", product(GROUPED, columns=up_to(65535))),
        (
            "there are more than 128 groups",
            f"%x = {X}\nnpu.grouped_matmul([{MANY}], [{MANY}]) : {MANY.replace('%x', X)}",
        ),
        (
            "only some weights are transposed",
            f"""%x = {X}
            %t = aten.permute(%x, [1, 0]) : {X}
            npu.grouped_matmul([%x, %x], [%t, {{%t|%x}}]) : {X}, {X}""",
        ),
    ],
}


@each_case(ACTIVATIONS | NORMS | ROTARY | ATTENTION | PRODUCTS)
def test_a_call_just_outside_the_contract_is_refused(subject, reason, text, target):
    assert_only_the_hit_is_taken(subject, text, reason, target)

"""Each pattern fuses its program, and leaves one that differs from it in a single step."""

import pytest
from harness import run_passes
from ir_pairs import assert_only_the_hit_is_rewritten, each_case, hit_and_miss, program

X = "f16[8, 8]"
NOT_310P, NOT_CPU = "{ascend910b|ascend310p}", "{ascend910b|cpu}"


def rms_norm(reduction="mean.dim", axis=1, reduced="f16[8, 1]"):
    return f"""
    %x = {X}
    %squares = aten.mul.Tensor(%x, %x) : {X}
    %mean = aten.{reduction}(%squares, [{axis}], true) : {reduced}
    %padded = aten.add.Tensor(%mean, 0.1) : {reduced}
    %scale = aten.rsqrt(%padded) : {reduced}
    aten.mul.Tensor(%x, %scale) : {X}"""


def layer_norm(varied="%x", axis=1, reduced="f16[8, 1]"):
    return f"""
    %x = {X}
    %y = {X}
    %mean = aten.mean.dim(%x, [{axis}], true) : {reduced}
    %centred = aten.sub.Tensor(%x, %mean) : {X}
    %variance = aten.var.dim({varied}, [{axis}], false, true) : {reduced}
    %padded = aten.add.Tensor(%variance, 0.1) : {reduced}
    %scale = aten.rsqrt(%padded) : {reduced}
    %normed = aten.mul.Tensor(%centred, %scale) : {X}"""


ROUNDED_SCALE = """
    %x = f32[8, 8]
    %squares = aten.mul.Tensor(%x, %x) : f32[8, 8]
    %mean = aten.mean.dim(%squares, [1], true) : f32[8, 1]
    %padded = aten.add.Tensor(%mean, 0.1) : f32[8, 1]
    %scale = aten.rsqrt(%padded) : f32[8, 1]
    %rounded = aten._to_copy(%scale, dtype={f64|f16}) : {f64|f16}[8, 1]
    %back = aten._to_copy(%rounded, dtype=f32) : f32[8, 1]
    aten.mul.Tensor(%x, %back) : f32[8, 8]"""
WIDE_NORM = """
    %wide = aten._to_copy(f16[8, 8], dtype={f32|f64}) : {f32|f64}[8, 8]
    %normed = aten.rms_norm(%wide, [8]) : {f32|f64}[8, 8]
    aten._to_copy(%normed, dtype=f16) : f16[8, 8]"""
WIDE_CENTRING = """
    %x = aten._to_copy(f16[8, 8], dtype={f32|f64}) : {f32|f64}[8, 8]
    %mean = aten.mean.dim(%x, [1], true) : {f32|f64}[8, 1]
    %difference = aten.sub.Tensor(%x, %mean) : {f32|f64}[8, 8]
    %centred = aten._to_copy(%difference, dtype=f16) : f16[8, 8]
    %squares = aten.mul.Tensor(%centred, %centred) : f16[8, 8]
    %variance = aten.mean.dim(%squares, [1], true) : f16[8, 1]
    %padded = aten.add.Tensor(%variance, 0.1) : f16[8, 1]
    %scale = aten.rsqrt(%padded) : f16[8, 1]
    aten.mul.Tensor(%centred, %scale) : f16[8, 8]"""
ROUNDED_CENTRING = """
    %x = f32[8, 8]
    %mean = aten.mean.dim(%x, [1], true) : f32[8, 1]
    %difference = aten.sub.Tensor(%x, %mean) : f32[8, 8]
    %rounded = aten._to_copy(%difference, dtype={f64|f16}) : {f64|f16}[8, 8]
    %centred = aten._to_copy(%rounded, dtype=f32) : f32[8, 8]
    %squares = aten.mul.Tensor(%centred, %centred) : f32[8, 8]
    %variance = aten.mean.dim(%squares, [1], true) : f32[8, 1]
    %padded = aten.add.Tensor(%variance, 0.1) : f32[8, 1]
    %scale = aten.rsqrt(%padded) : f32[8, 1]
    aten.mul.Tensor(%centred, %scale) : f32[8, 8]"""


def add_norm(alpha=1, dtype="f16", order="0, 1"):
    return f"""
    %y = aten.permute({X}, [{order}]) : {X}
    %sum = aten.add.Tensor({X}, %y, alpha={alpha}) : {X}
    npu.rms_norm(%sum, eps=0.1, dtype={dtype}) : {dtype}[8, 8]"""


NORMS = {
    "rms-norm": [
        ("the mean is not over the last axis", rms_norm(axis="{1|0}", reduced="f16[{8, 1|1, 8}]")),
        ("the squares are not averaged", rms_norm("{mean.dim|sum.dim_IntList}")),
        ("a row holds at least 32 bytes", rms_norm(), NOT_310P),
        ("rounds to f16 on the way", ROUNDED_SCALE),
        ("it computes in f64 on the way", WIDE_NORM),
    ],
    "layer-norm": [
        ("the variance is of another tensor", layer_norm("{%x|%y}")),
        ("it centres in f16", ROUNDED_CENTRING),
        ("it centres in f64", WIDE_CENTRING),
        ("it is not over the last axis", layer_norm(axis="{1|0}", reduced="f16[{8, 1|1, 8}]")),
    ],
    "add-rms-norm": [
        ("the add has an alpha", add_norm(alpha="{1|2}")),
        ("the norm changes the dtype", add_norm(dtype="{f16|f32}")),
        ("cpu has no fused add and norm", add_norm(), NOT_CPU),
        ("would need copies", add_norm(order="{0, 1|1, 0}")),
    ],
    "ada-layer-norm": [
        (
            "the norm is not over the last axis alone",
            f"""%normed = aten.layer_norm({X}, [{{|8, }}8]) : {X}
            %scaled = aten.mul.Tensor(%normed, f16[8]) : {X}
            aten.add.Tensor(%scaled, f16[8]) : {X}""",
        ),
    ],
}


def biased(bias="f16", alpha=1):
    return f"""
    %product = aten.mm({X}, {X}) : {X}
    aten.add.Tensor(%product, {bias}[8], alpha={alpha}) : {bias}[8, 8]"""


def batch_norm(layer=f"aten.mm({X}, weight {X})", x=X, training="false", mean="weight f16[8]"):
    return f"""
    %y = {layer} : {x}
    aten.batch_norm(%y, none, none, {mean}, weight f16[8], {training}, 0.1, 0.1, false) : {x}"""


def in_bf16(rows):
    return [(reason, text.replace("f16", "bf16")) for reason, text in rows]


def two_products(width):
    return f"""
    %x = {X}
    %first = aten.mm(%x, weight f16[8, {width}]) : f16[8, {width}]
    %second = aten.mm(%x, weight {X}) : {X}
    return %first, %second"""


CUBE = "f16[8, 8, 8]"
CONVOLUTION = f"aten.convolution({CUBE}, weight f16[8, 8, 1], none, [1], [0], [1], %s, [0], 1)"
RANK_2_OR_3, RANK_3_OR_2, RANK_2_OR_1 = "f16[{|8, }8, 8]", "f16[{8, |}8, 8]", "f16[{8, |}8]"
PRODUCTS = {
    "matmul-bias": [
        ("the add has an alpha", biased(alpha="{1|2}")),
        ("the bias has another dtype", biased("{f16|f32}")),
        (
            None,  # A batched product is no match, so there is nothing to report.
            f"""%product = aten.matmul({CUBE}, {RANK_2_OR_3}) : {CUBE}
            aten.add.Tensor(%product, f16[8]) : {CUBE}""",
        ),
    ],
    "batch-norm": [
        ("f16 weights could overflow", batch_norm().replace("f16", "{bf16|f16}")),
        *in_bf16(
            [
                ("it is in training mode", batch_norm(training="{false|true}")),
                ("a weight is no constant", batch_norm(mean="{weight |}f16[8]")),
                ("a weight is no vector", batch_norm(mean="weight f16[{8|8, 1}]")),
                ("the convolution is transposed", batch_norm(CONVOLUTION % "{false|true}", CUBE)),
                (
                    "its channels are not the matmul's columns",
                    batch_norm(f"aten.matmul({RANK_2_OR_3}, weight {X})", RANK_2_OR_3),
                ),
                (
                    "the convolution has no batch axis",
                    batch_norm(f"aten.conv1d({RANK_3_OR_2}, weight f16[8, 8, 1])", RANK_3_OR_2),
                ),
                (
                    "its statistics are used",
                    f"""%y = aten.mm({X}, weight {X}) : {X}
                    %s = weight f16[8]
                    %r, %mean, %rstd = aten._native_batch_norm_legit_no_training(\
                        %y, none, none, %s, %s, 0.1, 0.1) : {X}, f16[0], f16[0]
                    return %r{{|, %mean}}""",
                ),
            ]
        ),
    ],
    "independent-matmuls": [
        ("the output width, 65536, is above 65535", two_products("{65535|65536}")),
        (
            "as many copies as it saves",
            """%x = aten.slice.Tensor(f16[16, 16], {0|1}, 0, 8) : f16[{8, 16|16, 8}]
            %first = aten.mm(%x, weight f16[{16|8}, 8]) : f16[{8|16}, 8]
            %second = aten.mm(%x, weight f16[{16|8}, 8]) : f16[{8|16}, 8]
            return %first, %second""",
        ),
    ],
}

S = "f32[2, 16, 16]"


def attention(step=f"%masked = aten.mul.Tensor(%scores, 0.5) : {S}", axis=2):
    return f"""
    %scores = aten.matmul({S}, {S}) : {S}
    %zero = aten.full([], 0.0, dtype=f32, device=device) : f32[]
    {step}
    %weights = aten.softmax.int(%masked, {axis}) : {S}
    aten.matmul(%weights, {S}) : {S}"""


def filled(fill):
    return f"""%fill = aten.full([], {fill}, dtype=f32, device=device) : f32[]
    %masked = aten.where.self(bool[16, 16], %scores, %fill) : {S}"""


# At this scale, what is no mask cannot be a bias either.
TWO_MASKS = f"""%fill = aten.full([], {{-inf|-3.0e+38}}, dtype=f32, device=device) : f32[]
    %padding = aten.where.self(bool[16], %zero, %fill) : f32[16]
    %window = aten.where.self(bool[16, 16], %zero, %fill) : f32[16, 16]
    %both = aten.add.Tensor(%padding, %window) : f32[16, 16]
    %scaled = aten.mul.Tensor(%scores, 1.5) : {S}
    %masked = aten.add.Tensor(%scaled, %both) : {S}"""
VIEWED_MASK = f"""%fill = aten.full([], -inf, dtype=f32, device=device) : f32[]
    %flat = aten.where.self({{bool|u8}}[256], %zero, %fill) : f32[256]
    %bias = aten.reshape(%flat, [16, 16]) : f32[16, 16]
    %scaled = aten.mul.Tensor(%scores, 1.5) : {S}
    %masked = aten.add.Tensor(%scaled, %bias) : {S}"""
WIDE = "{f32|f64}[2, 16, 16]"
WIDE_SCORES = f"""%scores = aten.matmul({WIDE}, {WIDE}) : {WIDE}
    %weights = aten.softmax.int(%scores, 2, f32) : {S}
    aten.matmul(%weights, {S}) : {S}"""
CAPPED = f"%masked = aten.{{mul.Tensor(%scores, 0.5)|tanh(%scores)}} : {S}"
ATTENTION = {
    "written-out-attention": [
        ("more than a scale and a mask: tanh", attention(CAPPED)),
        ("the softmax is not over the keys", attention(axis="{2|1}")),
        ("it is in double precision", WIDE_SCORES),
        ("the mask is not bool", attention(VIEWED_MASK)),
        ("as low as the mask's fill, -10000", attention(filled("{-inf|-10000.0}"))),
        ("two finite masks are added", attention(TWO_MASKS)),
        (
            "an operand is a vector",
            f"""%scores = aten.matmul({S}, {S}) : {S}
            %weights = aten.softmax.int(%scores, 2) : {S}
            aten.matmul(%weights, {{{S}|f32[16]}}) : f32[2, 16{{, 16|}}]""",
        ),
    ],
}


def rope(columns=("0, 4", "4, 8"), cos=X):
    return f"""
    %x = {X}
    %a = aten.slice.Tensor(%x, 1, {columns[0]}) : f16[8, 4]
    %b = aten.slice.Tensor(%x, 1, {columns[1]}) : f16[8, 4]
    %negated = aten.neg(%b) : f16[8, 4]
    %turned = aten.cat([%negated, %a], 1) : {X}
    %along = aten.mul.Tensor(%x, {cos}) : {X}
    %across = aten.mul.Tensor(%turned, {cos}) : {X}
    aten.add.Tensor(%along, %across) : {X}"""


CROSSED_ROWS = f"""
    %x = {X}
    %a = aten.slice.Tensor(%x, 1, 0, 8, 2) : f16[8, 4]
    %b = aten.slice.Tensor(%x, 1, 1, 8, 2) : f16[8, 4]
    %negated = aten.neg(%b) : f16[8, 4]
    %pairs = aten.stack([%negated, %a], 2) : f16[8, 4, 2]
    %turned = aten.reshape(%pairs, [8, {{|1, }}8]) : f16[8, {{|1, }}8]
    %along = aten.mul.Tensor(%x, f16[8]) : {X}
    %across = aten.mul.Tensor(%turned, f16[8]) : f16[8, {{|1, }}8]
    aten.add.Tensor(%along, %across) : {RANK_2_OR_3}"""
ROPE = {
    "rope": [
        ("joined in another order", rope(("{0, 4|0, 8, 2}", "{4, 8|1, 8, 2}"))),
        ("the tables are not one value a channel", rope(cos="f16[8, {8|1}]")),
        ("the tables enlarge the result", CROSSED_ROWS),
    ],
}


@each_case(NORMS | PRODUCTS | ATTENTION | ROPE)
def test_a_near_miss_stays_and_says_why(subject, reason, text, target):
    assert_only_the_hit_is_rewritten(f"fuse-{subject}", text, reason, target)


@pytest.mark.parametrize(
    ("name", "norm", "weight", "result"),
    [
        ("fuse-layer-norm", layer_norm(), "f16[{|1, 1, }8]", "f16[{|1, }8, 8]"),
        ("fuse-rms-norm", f"%normed = aten.rms_norm({CUBE}, [8, 8]) : {CUBE}", RANK_2_OR_1, CUBE),
    ],
    ids=["one that adds an axis", "one that covers too few"],
)
def test_a_factor_that_is_no_weight_stays_outside_the_norm(name, norm, weight, result):
    texts = hit_and_miss(f"{norm}\naten.mul.Tensor(%normed, {weight}) : {result}")
    for text, stays in zip(texts, (False, True), strict=True):
        module, remarks = run_passes(program(text), name)
        assert [remark.applied for remark in remarks] == [True]
        assert any(op.name == "torch.aten.mul.Tensor" for op in module.walk()) == stays


def test_max_groups_does_not_lift_the_vendors_limit():
    def towers(count):
        names = [f"%product{n}" for n in range(count)]
        products = "".join(f"{name} = aten.mm(%x, %x) : {X}\n" for name in names)
        return program(
            f"%x = {X}\n{products}aten.cat([{', '.join(names)}], 1) : f16[8, {8 * count}]"
        )

    for count, message in ((128, "128 matmuls in one call"), (129, "more than 128 groups")):
        _, (remark,) = run_passes(towers(count), "fuse-grouped-matmul=max-groups=200")
        assert message in remark.message

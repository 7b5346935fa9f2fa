"""An operation gets its canonical spelling only where that is proved to mean the same."""

from ir_pairs import assert_only_the_hit_is_rewritten, each_case

IMAGE = "f32[2, 2, 2, 2]"


def zeros(option):
    return f"aten.zeros_like({IMAGE}, {option}) : {IMAGE}"


def slice_of_a_slice(length, bounds):
    """Merged, the two would read what lies around the inner one, where eager stops at its ends."""
    return f"""
    %inner = aten.slice.Tensor(f32[n + 12], 0, 4, {length} + 4) : f32[{length}]
    aten.slice.Tensor(%inner, 0, {bounds}) : f32[1]"""


VIEWS = [
    ("an axis that eager rejects", "aten.narrow(f32[4, 8], {1|3}, 0, 2) : f32[4, 2]"),
    ("an index of either sign", slice_of_a_slice("n{ + 1|}", "n{| - 1}")),
    ("an index past the end", slice_of_a_slice("n{ + 1|}", "0, 1")),
    ("a symbolic step", "aten.slice.Tensor(f32[n + 2], -1, 0, 1, {2|n + 1}) : f32[1]"),
    ("a length that may be more", "aten.slice.Tensor(f32[n + 4], -1, 0, {2|none}) : f32[2]"),
    ("parts that may leave a rest", "aten.chunk(f32[{4|n + 4}], 2) : f32[2], f32[2]"),
    ("a symbolic number of parts", "aten.unbind.int(f32[{2|n + 2}, 4]) : f32[4], f32[4]"),
    ("a squeezed size that may be 1", "aten.squeeze(f32[{2|n}, 1]) : f32[{2|n}]"),
    ("a squeezed sum that may be 1", "aten.squeeze(f32[{2|n + 1}, 1]) : f32[{2|n + 1}]"),
    (
        "element counts that may differ",
        "%flat = aten.view(f32[{4|n}, 2], [8]) : f32[8]\naten.neg(%flat) : f32[8]",
    ),
    ("a size that may not broadcast", "aten.expand_as(f32[{1|n}], f32[8]) : f32[8]"),
]
CALLS = [
    ("a sparse layout", zeros("layout=torch.{strided|sparse_coo}")),
    ("another device", zeros('device=device{|("npu:1")}')),
    ("pinned memory", zeros("pin_memory={false|true}")),
    ("a memory format", zeros("memory_format=torch.{preserve_format|channels_last}")),
    ("a fill that does not fit", "aten.full_like(i8[8], {100|300}) : i8[8]"),
    ("a side that does not fit", "aten.masked_fill.Scalar(i8[8], bool[8], {100|300}) : i8[8]"),
    (
        "a repeat that flattens",
        """%repeated = aten.repeat_interleave.self_int(f32[4], 2, {0|none}) : f32[8]
        aten.neg(%repeated) : f32[8]""",
    ),
]


@each_case({"views": VIEWS, "calls": CALLS})
def test_an_unproved_spelling_stays(subject, reason, text, target):
    assert_only_the_hit_is_rewritten("canonicalize-ops", text, None, target)

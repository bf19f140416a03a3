"""What the plug-in takes of a graph, and that the answers are the runtime's own."""

import numpy as np
import onnx
import pytest

from tests.client.provider.sessions import (
    DENSE,
    FUSES_IN_BODIES,
    PASSES_CAPTURES,
    SPLIT,
    check,
    model,
    noise,
    plugin_session,
    with_whet,
)

YES, NO = np.array(True), np.array(False)


def test_a_whole_model_runs_at_any_size_down_to_none():
    session = with_whet(DENSE)
    for rows in (3, 0, 70, 1):
        check(session, DENSE, x=noise(rows, 19))


def test_weights_may_be_in_another_file(tmp_path):
    path = tmp_path / "dense.onnx"
    onnx.save(onnx.load_from_string(DENSE), path, save_as_external_data=True)
    check(with_whet(path), DENSE, x=noise(3, 19))


def test_pieces_go_round_an_operator_that_whet_lacks():
    made = plugin_session(SPLIT)
    assert len(made.describe()) == 2
    assert "Det" in made.stayed_behind()
    for n in (1, 3):
        check(made.session, SPLIT, x=noise(n, 256, 256))


def across_a_cut(size):
    """`size` is worked out before a Det and used after it, where `z` is an input too."""
    source = model(
        f"""g (float[n, 4] x, float[n, 4] z) => (float[] y) {{
            a = MatMul(x, w)
            xs = Shape(a)
            {size}
            early = Cast<to = 1>(size)
            factor = ReduceSum(early)
            scaled = Mul(a, factor)
            square = Gemm<transA = 1>(scaled, a)
            det = Det(square)
            sign = Sign(det)
            signed = Mul(z, sign)
            b = MatMul(signed, w)
            late = Cast<to = 11>(size)
            total = ReduceSum(late)
            offset = Cast<to = 1>(total)
            y = Add(b, offset)
        }}""",
        w=noise(4, 4),
        zero=np.array(0),
    )
    made = plugin_session(source)
    assert len(made.describe()) == 2
    check(made.session, source, x=noise(9, 4, seed=1), z=noise(9, 4))
    return made.session, source


@pytest.mark.parametrize(
    "size",
    [
        "size = Abs(xs)",
        "size = Gather(xs, zero)",
        "zs = Shape(z) size = Concat<axis = 0>(zs, xs)",
        "zs = Shape(z) both = Concat<axis = 0>(zs, xs) size = Mul(both, both)",
    ],
)
def test_sizes_cross_a_cut_as_they_are_where_axes_of_one_name_differ(size):
    session, source = across_a_cut(size)
    for rows in (2, 0, 9):
        check(session, source, x=noise(9, 4, seed=1), z=noise(rows, 4))


def test_a_size_that_is_constant_only_by_the_names_of_axes_is_checked():
    session, _ = across_a_cut("zs = Shape(z) size = Sub(xs, zs)")
    with pytest.raises(Exception, match=r"\[0, 7\], but must be \[0, 0\]"):
        session.run(None, {"x": noise(9, 4), "z": noise(2, 4)})


def test_scalars_omitted_operands_and_outputs_that_the_run_sizes():
    source = model("""g (float[n] x, float top) => (float[n] c, float total, int64[1, k] where) {
        c = Clip(x, "", top)
        total = ReduceSum<keepdims = 0>(c)
        where = NonZero(c)
    }""")
    session = with_whet(source)
    for x in ([0, 3, 0, -1], [0, 0]):
        check(session, source, x=np.array(x, np.float32), top=np.array(2, np.float32))


def test_an_output_may_be_an_input_or_a_constant_or_come_twice():
    source = model(
        """g (float[3] x) => (float[3] y, float[3] x, float[3] w, float[3] y, float[3] z) {
            y = Add(x, w)
            z = Identity(y)
        }""",
        w=noise(3),
    )
    check(with_whet(source), source, x=noise(3, seed=1))


def test_an_initializer_that_is_an_input_can_be_overridden():
    source = model(
        "g (float[2, 19] x, float[19, 33] w) => (float[2, 33] y) { y = MatMul(x, w) }",
        w=noise(19, 33),
    )
    session = with_whet(source)
    check(session, source, x=noise(2, 19))
    check(session, source, x=noise(2, 19), w=noise(19, 33, seed=1))


def test_strings_stay_with_the_runtime():
    source = model(
        """g (string[1, 2] s) => (float[1, 4] y) {
            c = Concat<axis = 1>(s, more)
            y = Cast<to = 1>(c)
        }""",
        more=np.array([["1.5", "2"]], object),
    )
    check(with_whet(source, fallback=True), source, s=np.array([["3", "4"]], object))


def test_a_models_functions_are_taken_once_the_runtime_has_inlined_them():
    source = model("""g (float[4] x) => (float[4] y) { a = Neg(x) y = f.Twice(a) }
        <domain: "f", opset_import: ["": 17]> Twice (v) => (w) { w = Add(v, v) }""")
    made = plugin_session(source)
    assert made.stayed_behind() == ""
    check(with_whet(source), source, x=noise(4))


def test_a_loop_is_taken_whole_with_what_it_captures():
    source = model(
        """g (float[2, 19] x, int64 turns) => (float[2, 19] y) {
            r = Relu(x)
            y = Loop(turns, "", x) <body = b (int64 i, bool c, float[2, 19] h)
                    => (bool go, float[2, 19] next) {
                go = Identity(c)
                p = MatMul(h, w)
                next = Add(p, r)
            }>
        }""",
        w=noise(19, 19) / 8,
    )
    made = plugin_session(source)
    assert (len(made.describe()), made.stayed_behind()) == (1, "")
    for turns in (0, 3):
        check(made.session, source, x=noise(2, 19), turns=np.array(turns))


def test_a_branch_that_captures_an_input_needs_no_fallback():
    source = model(
        """g (float[2, 19] x, int64 rate) => (float[2, 19] y) {
            c = Equal(rate, one)
            y = If(c) <then_branch = a () => (float[2, 19] p) { p = MatMul(x, w) },
                       else_branch = b () => (float[2, 19] q) { q = Identity(x) }>
        }""",
        w=noise(19, 19),
        one=np.array(1),
    )
    session = with_whet(source, fallback=not FUSES_IN_BODIES)
    for rate in (0, 1):
        check(session, source, x=noise(2, 19), rate=np.array(rate))
    if PASSES_CAPTURES:
        assert len(plugin_session(source).describe()) == 1


@pytest.mark.parametrize("arms", [("then", "else"), ("else", "then")])
def test_an_arm_is_a_piece_if_the_other_keeps_the_branch_behind(arms):
    source = model(
        f"""g (float[2, 19, 19] x, bool c) => (float[] y) {{
            y = If(c) <{arms[0]}_branch = a () => (float[2, 19, 19] p) {{ p = MatMul(x, w) }},
                       {arms[1]}_branch = b () => (float[2] q) {{ q = Det(x) }}>
        }}""",
        w=noise(19, 19),
    )
    made = plugin_session(source)
    assert len(made.describe()) == (1 if FUSES_IN_BODIES else 0)
    assert "If" in made.stayed_behind()
    for c in (YES, NO):
        check(made.session, source, x=noise(2, 19, 19) / 4, c=c)


@pytest.mark.skipif(not FUSES_IN_BODIES, reason="This runtime gives a plug-in no bodies.")
def test_what_keeps_a_loop_behind_is_named():
    source = model(
        """g (float[256, 256] x, int64 turns) => (float[256, 256] y, float[k] all) {
            y, all = Loop(turns, "", x) <body = b (int64 i, bool c, float[256, 256] h)
                    => (bool go, float[256, 256] next, float d) {
                go = Identity(c)
                next = MatMul(h, w)
                d = Det(h)
            }>
        }""",
        w=noise(256, 256) / 16,
    )
    made = plugin_session(source)
    assert len(made.describe()) == 1
    assert "Det (" in made.stayed_behind()
    check(made.session, source, x=noise(256, 256, seed=1) / 100, turns=np.array(3))


def test_a_body_that_the_runtime_inlines_still_runs():
    source = model(
        """g (float[19, 19] x) => (float[k, 19] y) {
            s = SequenceConstruct(x, x)
            m = SequenceMap(s) <body = b (float[19, 19] e) => (float[] p) { p = MatMul(e, w) }>
            y = ConcatFromSequence<axis = 0>(m)
        }""",
        w=noise(19, 19),
    )
    check(with_whet(source, fallback=True), source, x=noise(19, 19))

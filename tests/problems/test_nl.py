"""The .nl reader on files written by Pyomo and by the tests, against CasADi and closed forms."""

import math
import pickle
import re
import struct
import time
import tracemalloc

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.graph.nodes import ordered
from batchnlp.problems import load

OUTPUTS = ["objective", "objective_gradient", "constraints", "constraints_jacobian", "lagrangian_hessian"]


def header(n, m=0, objectives=1, defined=0, entries=0, kind="g", arithmetic=0):
    lines = [f"{kind}3 1 1 0", f"{n} {m} {objectives} 0 0", "0 0", "0 0", "0 0 0", f"0 0 {arithmetic} 1"]
    return "\n".join([*lines, "0 0 0 0 0", f"{entries} 0", "0 0", f"{defined} 0 0 0 0", ""])


def nl_text(n, objective, constraints=(), defined=()):
    """A file of free variables. Expressions are tokens with spaces between them."""
    segments = [(f"V{n + i} 0 0", body) for i, body in enumerate(defined)]
    segments += [*((f"C{i}", body) for i, body in enumerate(constraints)), ("O0 0", objective)]
    text = "".join(f"{head}\n{body.replace(' ', chr(10))}\n" for head, body in segments)
    return (
        header(n, len(constraints), 1, len(defined))
        + text
        + "r\n"
        + "4 0\n" * len(constraints)
        + "b\n"
        + "3\n" * n
    )


# Records as (key, kinds, fields): a suffix, a defined variable, every kind of bound and two objectives.
# fmt: off
RECORDS = [
    ("S", "ii3s", 4, 1, b"tag"), ("", "id", 0, 2.5),
    ("V", "iii", 3, 1, 0), ("", "id", 2, 2.0), ("o", "i", 41), ("v", "i", 0),
    ("C", "i", 0), ("o", "i", 2), ("v", "i", 3), ("v", "i", 1),
    ("C", "i", 1), ("o", "i", 54), ("", "i", 3), ("s", "h", -2), ("l", "i", 70000), ("v", "i", 3),
    ("O", "ii", 1, 0), ("o", "i", 43), ("n", "d", -1.0),
    ("O", "ii", 0, 1), ("o", "i", 5), ("v", "i", 3), ("n", "d", 2.0),
    ("d", "i", 1), ("", "id", 1, 9.0), ("x", "i", 1), ("", "id", 1, 0.25),
    ("r", ""), ("1", "d", 4.0), ("0", "dd", -1.0, 1.0),
    ("b", ""), ("3", ""), ("2", "d", -3.0), ("4", "d", 0.5),
    ("k", "i", 2), ("", "i", 0), ("", "i", 1),
    ("J", "ii", 0, 1), ("", "id", 1, 3.0), ("G", "ii", 1, 1), ("", "id", 0, 7.0),
    ("G", "ii", 0, 1), ("", "id", 0, -1.0),
]
# fmt: on


def sample(order=None):
    """RECORDS as text, or as binary in this byte order."""
    if order is None:
        lines = [
            key + " ".join(f.decode() if isinstance(f, bytes) else str(f) for f in fields)
            for key, _, *fields in RECORDS
        ]
        return (header(3, 2, 2, 1, 3) + "\n".join(lines) + "\n").encode()
    data = header(3, 2, 2, 1, 3, "b", "<>".index(order) + 1).encode()
    for key, kinds, *fields in RECORDS:
        if key == "S":
            kinds, fields = "iii3s", [*fields[:2], 3, fields[2]]
        data += key.encode() + struct.pack(order + kinds, *fields)
    return data


@pytest.fixture
def read(tmp_path):
    def write_and_load(content, **options):
        path = tmp_path / "model.nl"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load(path, **options)

    return write_and_load


def node_count(model):
    return len(ordered([model.graph("objective"), model.graph("constraints")]))


@pytest.mark.parametrize(
    "content",
    [
        sample(),
        sample("<"),
        sample(">"),
        b"\xef\xbb\xbf" + sample().replace(b"\n", b"\r\n"),
        sample().replace(b"\n", b"\r"),
        sample().replace(b"\n", b"\t# note\n\n").replace(b" ", b"\t"),
        sample().rstrip(),
    ],
    ids=["text", "little-endian", "big-endian", "windows", "cr", "comments", "no last line end"],
)
def test_every_spelling_gives_the_same_model(read, content):
    model = bn.BatchModel(pickle.loads(pickle.dumps(read(content))))
    x = np.array([0.3, 0.7, -1.1])
    v = math.sin(x[0]) + 2 * x[2]
    assert model.sense == -1
    assert model.objective(x) == pytest.approx(v**2 - x[0])
    np.testing.assert_allclose(model.constraints(x), [v * x[1] + 3 * x[1], 69998 + v])
    np.testing.assert_array_equal(model.start, [0, 0.25, 0])
    bounds = [-np.inf, -3, 0.5, np.inf, np.inf, 0.5, -np.inf, -1, 4, 1]
    np.testing.assert_array_equal(np.concatenate(model.bounds()), bounds)


@pytest.mark.parametrize(
    ("tokens", "formula"),
    [
        ("o4 v0 v1", math.fmod),
        ("o55 v0 v1", lambda a, b: math.trunc(a / b)),
        ("o6 v0 v1", lambda a, b: max(a - b, 0)),
        ("o48 v0 v1", math.atan2),
        ("o11 5 v0 n1 v1 o16 v0 n2", lambda a, b: min(a, 1, b, -a)),
        ("o12 1 v1", lambda a, b: b),
        ("o0 o54 0 o77 v0", lambda a, b: a * a),
        ("o78 n2 v0", lambda a, b: 2**a),
        ("o2 n3 n4", lambda a, b: 12),
        ("o2 v0 o3 n1 n0", lambda a, b: a * math.inf),
        ("o35 o20 o29 v0 n1 o34 o28 v1 n0 v0 v1", lambda a, b: a if a > 1 or b < 0 else b),
        ("o35 o73 o22 v0 n0 o22 v1 n0 n1 n2", lambda a, b: 1 if (a < 0) == (b < 0) else 2),
        ("o35 o70 3 n1 o22 v0 n0 o22 v1 n0 n1 n2", lambda a, b: 1 if a < 0 and b < 0 else 2),
        ("o35 o71 3 n0 o22 v0 n0 o22 v1 n0 n1 n2", lambda a, b: 1 if a < 0 or b < 0 else 2),
        ("o64 3 n-1 n-1 n0.5 n1 n2 v0", lambda a, b: np.interp(a, [-9, -1, 1, 9], [7.5, -0.5, 0.5, 16.5])),
    ],
)
def test_rare_operators(read, tokens, formula):
    x = np.random.default_rng(0).uniform(-3, 3, (2, 40))
    values = bn.BatchModel(read(nl_text(2, tokens))).objective(x)
    np.testing.assert_allclose(values, [formula(*column) for column in x.T], atol=1e-14)


def random_tree(rng, ca, symbols, depth):
    """The tokens of an expression that is defined everywhere, and its CasADi twin."""
    if depth == 0 or rng.random() < 0.1:
        if rng.random() < 0.25:
            return f"n{(number := round(rng.uniform(-2, 2), 2))}", ca.SX(number)
        return f"v{(index := rng.integers(len(symbols)))}", symbols[index]
    forms = [
        (2, "o0 {} {}", lambda a, b: a + b),
        (2, "o1 {} {}", lambda a, b: a - b),
        (2, "o2 {} {}", lambda a, b: a * b),
        (2, "o3 {} o0 n2 o46 {}", lambda a, b: a / (2 + ca.cos(b))),
        (1, "o16 {}", lambda a: -a),
        (1, "o41 {}", ca.sin),
        (1, "o5 o37 {} n3", lambda a: ca.tanh(a) ** 3),
        (1, "o35 o29 v0 n0 o43 v0 {}", lambda a: ca.if_else(symbols[0] > 0, ca.log(ca.fabs(symbols[0])), a)),
        (5, "o54 5 {} {} {} {} {}", lambda *terms: sum(terms)),
    ]
    arity, spelling, function = forms[rng.integers(len(forms))]
    texts, twins = zip(*(random_tree(rng, ca, symbols, depth - 1) for _ in range(arity)), strict=True)
    return spelling.format(*texts), function(*twins)


@pytest.mark.parametrize(("seed", "count"), [*((seed, 2) for seed in range(12)), (12, 60), (13, 300)])
def test_random_files_match_casadi(read, seed, count):
    ca = pytest.importorskip("casadi")
    rng, x = np.random.default_rng(seed), ca.SX.sym("x", 6)
    symbols, defined = ca.vertsplit(x), []
    for _ in range(3):
        text, twin = random_tree(rng, ca, symbols, 2)
        symbols.append(twin)
        defined.append(text)
    texts, (f, *c) = zip(*(random_tree(rng, ca, symbols, 3) for _ in range(count + 1)), strict=True)
    model = bn.BatchModel(read(nl_text(6, texts[0], texts[1:], defined)))
    point, y, c = rng.uniform(-1, 1, 6), rng.normal(size=count), ca.vertcat(*c)
    twins = [f, ca.gradient(f, x), c, ca.jacobian(c, x), ca.tril(ca.hessian(f + ca.dot(y, c), x)[0])]
    ours = model.evaluate(point, outputs=OUTPUTS, y=y)
    patterns = dict(zip(OUTPUTS[3:], [model.jacobian_structure(), model.hessian_structure()], strict=True))
    for output, theirs in zip(OUTPUTS, ca.Function("all", [x], twins)(point), strict=True):
        dense = np.zeros(theirs.shape)
        dense[patterns.get(output, (slice(None), 0))] = ours[output]
        np.testing.assert_allclose(dense, theirs.full(), rtol=1e-9, atol=1e-9, err_msg=output)


def test_like_constraints_become_one_term(read):
    def chain(m):
        return read(nl_text(m + 1, "n0", [f"o2 o41 o0 v{i} n{i + 1} o5 v{i + 1} n2" for i in range(m)]))

    assert node_count(chain(10_000)) == node_count(chain(10)) < 15


def test_unlike_terms_share_their_like_parts(read):
    def word(i):
        return " ".join(("o41", "o46", "o37", "o49")[i >> 2 * place & 3] for place in range(6))

    assert node_count(read(nl_text(9, "n0", [f"{word(i)} v{i % 9}" for i in range(4096)]))) < 400


def test_defined_variables_are_computed_once(read):
    model = read(nl_text(1, "v200", defined=[f"o2 o46 v{i} o46 o2 n0.5 v{i}" for i in range(200)]))
    value, slope = 0.3, 1.0
    for _ in range(200):
        slope *= -math.sin(value) * math.cos(value / 2) - math.cos(value) * math.sin(value / 2) / 2
        value = math.cos(value) * math.cos(value / 2)
    assert node_count(model) < 2000
    assert bn.BatchModel(model).objective([0.3]) == pytest.approx(value)
    np.testing.assert_allclose(bn.BatchModel(model).objective_gradient([0.3]), slope, rtol=1e-9)


@pytest.fixture
def pyomo_file(tmp_path):
    pyo = pytest.importorskip("pyomo.environ")
    model = pyo.ConcreteModel()
    model.x = pyo.Var(range(4), bounds=(0.1, 5), initialize=lambda _, i: 1 + i / 3)
    model.price = pyo.Var(bounds=(2, 2), initialize=2)
    model.spread = pyo.Expression(expr=sum(model.x[i] ** 2 for i in range(4)))
    model.cost = pyo.Objective(expr=model.price * pyo.log(model.spread) - model.x[0], sense=pyo.maximize)
    model.demand = pyo.Constraint(range(3), rule=lambda m, i: m.x[i] * pyo.exp(m.x[i + 1]) >= i + 1)
    model.band = pyo.Constraint(expr=(1, model.spread + model.x[1], 30))
    model.write(str(tmp_path / "plan.nl"), io_options={"symbolic_solver_labels": True})
    return tmp_path / "plan.nl"


def test_a_pyomo_model_keeps_its_names_and_values(pyomo_file):
    model = load(pyomo_file)
    assert (set(model.variables), set(model.constraints)) == ({"x", "price"}, {"demand", "band"})
    batch = bn.BatchModel(model)
    x = batch.start[model.variables["x"]]
    c = batch.constraints(batch.start)
    np.testing.assert_allclose(x, 1 + np.arange(4) / 3)
    assert batch.objective(batch.start) == pytest.approx(2 * np.log(x @ x) - x[0])
    np.testing.assert_allclose(c[model.constraints["demand"]], x[:-1] * np.exp(x[1:]))
    np.testing.assert_allclose(c[model.constraints["band"]], x @ x + x[1])


@pytest.mark.parametrize("names", ["price, demand", ["price", "demand[0],demand[1]", "demand[ 2 ]"]])
def test_fixed_variables_and_right_hand_sides_become_theta(pyomo_file, names):
    model = load(pyomo_file, parameters=names)
    batch, theta = bn.BatchModel(model), np.array([5.0, 6, 7, 8])
    x = batch.start
    assert list(model.variables) == ["x"]
    np.testing.assert_array_equal(batch.theta, [2, 1, 2, 3])
    assert batch.objective(x, theta) == pytest.approx(5 * np.log(x @ x) - x[0])
    np.testing.assert_allclose(batch.objective_gradient(x, wrt="theta"), [np.log(x @ x), 0, 0, 0])
    lower, upper = (side[model.constraints["demand"]] for side in batch.bounds(theta)[2:])
    np.testing.assert_array_equal([lower, upper], [theta[1:], [np.inf] * 3])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("x", r"x\[0\].*not fixed"),
        ("band", "two different bounds"),
        ("prize", "price"),
        ("demand,demand[1]", "twice"),
    ],
)
def test_wrong_parameters_are_explained(pyomo_file, names, message):
    with pytest.raises(ValueError, match=message):
        load(pyomo_file, parameters=names)


@pytest.mark.parametrize(
    "index",
    [[-2, 0.5, 3, 10], ["a[1]", "g2", "g10", "x, y"], [(1, "b"), (2, "a"), (2, "b"), (10, "a")]],
    ids=["numbers", "text", "pairs"],
)
@pytest.mark.parametrize("seed", range(3))
def test_a_pyomo_family_is_one_block_in_the_order_of_its_subscripts(tmp_path, index, seed):
    pyo, rng = pytest.importorskip("pyomo.environ"), np.random.default_rng(seed)
    p, place = pyo.ConcreteModel(), {key: i for i, key in enumerate(index)}
    p.keys_ = pyo.Set(initialize=[index[i] for i in rng.permutation(4)])
    p.x, p.weight, p.need, p.other = pyo.Var(p.keys_), pyo.Var(p.keys_), pyo.Constraint(p.keys_), pyo.Var()
    powers = rng.permutation([1, 1, 2, 3])  # writers put nonlinear rows and columns first
    for key in p.keys_:
        p.x[key].set_value(i := place[key])
        p.weight[key].bounds = (10 + i, 10 + i)
        p.need[key] = p.x[key] ** int(powers[i]) >= 20 + i
    p.band = pyo.Constraint(expr=p.other**2 <= 1)
    p.cost = pyo.Objective(expr=sum(p.weight[key] ** int(powers[::-1][place[key]]) for key in index))
    p.write(str(tmp_path / "p.nl"), io_options={"symbolic_solver_labels": True})

    model = pickle.loads(pickle.dumps(load(tmp_path / "p.nl", parameters="need,weight")))
    bm, need = bn.BatchModel(model), model.constraints["need"]
    assert model.subscripts("x") == {"x": index}
    assert model.subscripts("theta") == {"need": index, "weight": index}
    assert model.subscripts("constraints") == {"need": index}
    assert bm.start[model.variables["x"]].tolist() == [0, 1, 2, 3]
    assert bm.theta.tolist() == [20, 21, 22, 23, 10, 11, 12, 13]
    theta = rng.random(8)
    np.testing.assert_allclose(bm.constraints(bm.start)[need], np.arange(4) ** powers)
    np.testing.assert_array_equal(bm.bounds(theta)[2][need], theta[:4])
    assert bm.objective(bm.start, theta) == pytest.approx(np.sum(theta[4:] ** powers[::-1]))


def test_parameters_without_name_files(read):
    batch = bn.BatchModel(read(sample(), parameters="c[0:1],x[2]"))
    assert batch.objective([0.0, 1.0], [9.0, 3.0]) == pytest.approx(36)
    np.testing.assert_array_equal(batch.bounds([9.0, 3.0])[3], [9, 1])
    with pytest.raises(ValueError, match=r"x\[0\] to x\[2\]"):
        read(sample(), parameters="x[3]")


def test_the_file_s_order_can_be_kept(read, tmp_path):
    x = np.array([0.3, 0.7, -1.1])
    expected = bn.BatchModel(read(sample())).constraints(x)
    (tmp_path / "model.col").write_bytes(b"u['a']\r\nw\r\nu['b']\r\n\r\n")
    model = read(sample())
    assert (list(model.variables), model.subscripts("x")) == (["u", "w"], {"u": ["a", "b"]})
    np.testing.assert_array_equal(bn.BatchModel(model).constraints(x[[0, 2, 1]]), expected)
    model = read(sample(), file_order=True)
    assert list(model.variables) == ["u", "w", "u#2"]
    np.testing.assert_array_equal(bn.BatchModel(model).constraints(x), expected)
    (tmp_path / "model.row").write_text("only\n")
    with pytest.raises(ValueError, match=r"model\.row, line 2: it has 1 names where model\.nl needs 2"):
        read(sample())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "line 1: an .nl file begins with g"),
        (header(10**9), "line 2: the header claims 1,000,000,000 variables"),
        (nl_text(1, "o54 999999999 v0"), "line 13: a file of this size cannot hold"),
        (nl_text(1, "o99 v0"), "line 12: unknown operator o99"),
        (nl_text(1, "o57 v0 n2"), "line 12: the rounding operator round"),
        (nl_text(1, "n1,5"), "line 12: expected a number, got 'n1,5'"),
        (nl_text(1, "v1", defined=["v1"]), "line 12: variable 1 is neither"),
        (nl_text(1, "v0") + "S0 1 sosno\n0 1\n", "line 16: special ordered sets"),
        (nl_text(1, "v0") + "O0 0\nv0\n", "line 16: segment O0 comes twice"),
        (nl_text(1, "o41 " * 100_000 + "v0"), "line 11: expressions or defined variables are nested too"),
    ],
    ids=lambda value: value[:40] if str(value).startswith("line") else "",
)
def test_bad_files_name_the_line_and_the_cause(read, content, message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=re.escape(f"model.nl, {message}")):
            read(content)
        assert tracemalloc.get_traced_memory()[1] < 1e6 + 200 * len(content)
    finally:
        tracemalloc.stop()


def test_a_sum_nested_100_000_deep_loads(read):
    model = bn.BatchModel(read(nl_text(1, "o0 " * 100_000 + "v0" + " o41 v0" * 100_000)))
    assert model.objective([0.5]) == pytest.approx(0.5 + 100_000 * math.sin(0.5))


@pytest.mark.parametrize("order", [None, "<"])
def test_a_file_cut_short_is_refused(read, order):
    data = sample(order)
    for end in range(len(data) - len("-1.0\n") + 1):
        with pytest.raises(ValueError, match=r"model\.nl, (line|byte) \d+"):
            read(data[:end])


@pytest.mark.parametrize("order", [None, "<"])
def test_any_bytes_give_a_model_or_a_placed_error(read, order):
    rng, clean, models = np.random.default_rng(0), sample(order), 0
    pieces = [b"", b"\n", b"-", b"9" * 30, b"1e999", b"nan", b"\xff" * 4, b"\0", b"o54\n", b"o64\n", b"o12\n"]
    pieces += [bytes([byte]) for byte in b"0123456789 CVOJGSbrxnvofh"]
    for _ in range(2500):
        data = bytearray(clean)
        for _ in range(rng.integers(1, 4)):
            at = rng.integers(len(data))
            data[at : at + rng.integers(3)] = (
                pieces[rng.integers(len(pieces))] if rng.random() < 0.8 else rng.bytes(1)
            )
        try:
            models += isinstance(read(data), bn.Model)
        except ValueError as error:
            assert re.search(r"model\.nl, (line|byte) \d+: ", str(error)), bytes(data)
    assert models > 20


def test_loading_takes_linear_time(read):
    def seconds(m):
        text = nl_text(m + 1, "n0", [f"o1 o2 n{i}.5 o44 v{i} o2 v{i} v{i + 1}" for i in range(m)])
        begin = time.process_time()
        read(text)
        return time.process_time() - begin, len(text)

    (small, _), (large, size) = seconds(4_000), seconds(40_000)
    assert large < 30 * small
    assert large < 1e-6 * size  # 10 MB in 10 s

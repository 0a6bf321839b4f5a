import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from batchnlp.problems.power.matlab import run_matlab


def run(text):
    return run_matlab(text, "case.m", {"idx": {"FIRST": 2, "SECOND": 1}}).variables


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a = [1 -2]", [[1, -2]]),
        ("a = [1 - 2]", [[-1]]),
        ("a = [1-2 +3]", [[-1, 3]]),
        ("a = [1 - 2\n3 - 5\n]", [[-1], [-2]]),
        ("a = [(1 -2) 3]", [[-1, 3]]),
        ("a = 1 -2", [[-1]]),
        ("a = -2^2", [[-4]]),
        ("a = 2^-1", [[0.5]]),
        ("a = 2^3^2", [[64]]),
        ("a = 12/3*2 - 1 - 1", [[6]]),
        ("a = [1. .5 1d2 1E-1 -Inf]", [[1, 0.5, 100, 0.1, -np.inf]]),
        ("a = 6./[2 3]", [[3, 2]]),
        ("a = [135/sqrt(4) cos(pi)]", [[67.5, -1]]),
        ("b = 2; a = [b (3)]", [[2, 3]]),
        ("a = [1 2]'", [[1], [2]]),
        ("a = [1 2 ... 9; 9\n 3\n]", [[1, 2, 3]]),
        ("a = [1 2; % 8 8]\n\n 3 4;;]", [[1, 2], [3, 4]]),
        ("a = [1 2\n%{\n8 8\n%{\n%}\n9 9\n%}\n3 4]", [[1, 2], [3, 4]]),
        ("a = [1 2]; a = [a; 3 4]", [[1, 2], [3, 4]]),
        ("a = [1 2; 3 4]; a(:, 2) = a(:, 2) * 10", [[1, 20], [3, 40]]),
        ("a = [1 2; 3 4]; a(end, 1:2) = [7; 8]", [[1, 2], [7, 8]]),
        ("a = [1 2]; b = a; b(1, 1) = 9", [[1, 2]]),
        ("[P, Q] = idx; b = [5 6]; a = b(1, [P Q])", [[6, 5]]),
        ("define_constants\na = FIRST", [[2]]),
        ("b = {'it''s }', \"%\" % }\n {1}}'; a = 1", [[1]]),
        ("b = ['50% ]'; 'x']; s = struct(); a = 1", [[1]]),
        ("function a = f(x)\na = 1;\nreturn\na = 2", [[1]]),
        ("function a = f\na = 1;\nend % f\n", [[1]]),
    ],
)
def test_statements_mean_what_they_do_in_matlab(text, expected):
    np.testing.assert_array_equal(run(text)["a"].value, np.array(expected, float), strict=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("if a\nend", "starts with 'if'"),
        ("b = system('ls')", "'system' is not defined"),
        ("b = a * a", "matrix algebra"),
        ("b = a + [1 2 3]", "cannot combine 1×2 and 1×3"),
        ("a(1, 3) = 0", "index 3 is not a whole number from 1 to 2"),
        ("a(1, :) = []", "cannot assign 0×0 values"),
        ("b = 'text' + 1", "found text"),
        ("b = [1,,2]", "expected a number"),
        ("b = [1 2x]", "expected a space or a comma"),
        ("b = [0,5 1,5\n]", "decimal commas"),
        ("b = [1 2 c = [3]", "not closed"),
        ("b = [1 2", "truncated"),
        ("b = {'x'", "truncated"),
        ("%{\nb = 1", "never closed"),
        ("s.x = 1; s = 2", "replaced"),
        ("end, a = 2", "nothing after 'end'"),
        ("[P, Q, R] = idx", "3 results"),
        pytest.param("b = " + "(" * 100_000, "nested", id="parentheses"),
        pytest.param("b = " + "[" * 100_000, "nested", id="brackets"),
        pytest.param("b = " + "a(" * 100_000, "nested", id="subscripts"),
        pytest.param("a = [a a];" * 100, "far more numbers", id="doubling"),
        pytest.param("a = [1 1];" + "a = [a a];" * 16 + "b = a(a, a)", "far more numbers", id="outer"),
    ],
)
def test_the_rest_is_refused_with_its_line(text, message):
    with pytest.raises(ValueError, match=rf"^case\.m, line 2: .*{message}"):
        run("a = [1 2];\n" + text)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    rows=st.lists(st.lists(st.floats(allow_nan=False), min_size=3, max_size=3), min_size=1, max_size=6),
    separator=st.sampled_from([" ", "\t", ",", ", ", " , ", " ... more\n"]),
    row_end=st.sampled_from([";", "\n", ";\n", ",\n", "; % [1 2]\n", "\n\n", "; ...\n"]),
    entry=st.sampled_from(["{!r}", "({!r})", "{!r}*1"]),
)
def test_any_layout_gives_the_same_table_and_knows_its_lines(rows, separator, row_end, entry):
    text, lines = "a = [", []
    for row in rows:
        lines.append(text.count("\n") + 1)
        text += separator.join(map(entry.format, row)) + row_end
    table = run(text + "]")["a"]
    assert table.value.tolist() == rows
    assert table.row_lines.tolist() == lines


def test_a_fault_deep_in_a_long_table_is_located():
    rows = ["1 2 3;"] * 5000
    rows[1000], rows[3210] = "1 2 6/2;", "1 2;"
    with pytest.raises(ValueError, match="line 3212: this row has 2 columns, the one before it 3"):
        run("a = [\n" + "\n".join(rows) + "\n]")

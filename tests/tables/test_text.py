import io
import random

import numpy as np
import pytest

from batchnlp.tables import Field, Layout, open_table, open_writer, text

X = Layout("x", 3, {"u": slice(0, 2), "pg": slice(2, 3)})
THETA = Layout("theta", 3, {"pd": slice(0, 2), "qd": slice(2, 3)}, np.array([7.0, 8.0, 9.0]))
OBJECTIVE = Layout("objective", 1, {})
ROWS = [[1.5, -2.0, 0.25], [4.0, 5e-3, 6.125]]
BODY = "1.5,-2,0.25\n4,5e-3,6.125\n"


@pytest.fixture
def read(tmp_path):
    def read(content, layout=X, notes=None):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with open_table(path, layout) as table:
            if notes is not None:
                notes += table.notes
            return table.read(0, table.count).tolist()

    return read


@pytest.mark.parametrize(
    "content",
    [
        BODY,
        BODY.strip(),
        BODY.replace("\n", "\r\n"),
        BODY.replace("\n", "\r"),
        BODY.replace("\n", "\n\n,,\n"),
        BODY.replace("\n", ",,\n"),
        BODY.replace(",", ";"),
        BODY.replace(",", "\t"),
        BODY.replace(",", "   "),
        BODY.replace(",", " , "),
        BODY.replace(",", ";").replace(".", ","),
        BODY.replace(",", " ").replace(".", ","),
        BODY.replace("-", "−"),
        "\ufeff" + BODY,
        "\ufeffu[0],u[1],pg\n" + BODY,
        "a,b,c\n" + BODY,
        "Results of run 3\n\nu_0,u_1,pg_0\n" + BODY,
        "Results,,\nExported,2024\nu1,u2,pg1\nMW,MW,MW\n" + BODY,
        "sep=;\nx0;x1;x2\n" + BODY.replace(",", ";"),
        "Größe\n".encode("cp1252") + BODY.encode(),
        "# 1 2 3\n" + BODY + "# the end\n",
        '"1,5","-2","0,25"\n"4","5e-3","6,125"\n',
        ",1.5,-2,0.25\n,4,5e-3,6.125\n",
        "PG,U[2],U[1]\n0.25,-2,1.5\n6.125,5e-3,4\n",
        "# pg u u\n0.25 1.5 -2\n6.125 4 5e-3\n",
        'pg,"u[0,1]","u[0,0]"\n0.25,-2,1.5\n6.125,5e-3,4\n',
        "u_205,u_101,pg\n" + BODY,
        "name,u0,u1,pg,loss\nfirst,1.5,-2,0.25,1\nsecond,4,5e-3,6.125,\n",
        ",0,1,2\n0,1.5,-2,0.25\n1,4,5e-3,6.125\n",
        "instance,a,b,c\n0,1.5,-2,0.25\n1,4,5e-3,6.125\n",
    ],
)
def test_files_as_people_save_them_give_the_clean_result(read, content):
    assert read(content) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no row of numbers"),
        ("u0,u1,pg\n", "no row of numbers"),
        ("title\n" * 200 + BODY, "first 100 lines"),
        ("1,4\n2,5\n3,6\n", "looks transposed"),
        ("1,2\n3,4\n", "needs 3 values per row, but found 2 rows of 2 columns: 1 too few"),
        ("1,2,3,4\n", "1 too many"),
        (BODY + "1,2\n", "line 3 has 2 columns, but the table has 3"),
        (BODY + "1,2,3,4\n", "line 3 has 4 columns"),
        (BODY + "1,,3\n", "line 3, column 2: the cell is empty"),
        (BODY + "#DIV/0!,2,3\n", "line 3, column 1: .#DIV/0!. is not a number"),
        ("#N/A,2,3\n" + BODY, "line 1 .* numbers and .#N/A"),
        ("1.5,-2,O.25\n" + BODY, "line 1 .* numbers and 'O.25'"),
        ("1.5,x,y\n" + BODY, "line 1 is neither a header nor an instance"),
        ("1,5;2.5;3\n", "one decimal mark"),
        ("1;2;3\n1.234,5;2;3\n", "line 2, column 1.*thousands"),
        ('"1,234",2,3\n', "decimals or thousands"),
        ("0,1,2\n0.5,1.5,2.5\n", "a header or an instance"),
        ("u0,u1\n1,2\n", "also needs 'pg'"),
        ("u0,pg\n1,2\n", "'u' needs 2 columns, but the header names 1"),
        ("u0,u0,pg\n1,2,3\n", "'u0' twice"),
        ("pg,u0\n1,2,3\n", "header on line 1 has 2 columns"),
        (BODY.encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_or_ambiguous_file_names_the_cause(read, content, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read(content)


def test_a_data_frame_header_is_not_an_instance(read):
    wide = Layout("x", 5, {"v": slice(0, 5)})
    assert read("0,1,2,3,4\n1.0,2.0,3.0,4.0,5.5\n", wide) == [[1, 2, 3, 4, 5.5]]
    assert read("Title\n0,1,2,3,4\n1.0,2.0,3.0,4.0,5.5\n", wide) == [[1, 2, 3, 4, 5.5]]
    assert read("0,1,2\n3,4,5\n") == [[0, 1, 2], [3, 4, 5]]


def test_one_column_is_one_instance_or_one_number_each(read):
    assert read("1\n2\n3\n") == [[1, 2, 3]]
    assert read("cost\n1\n2\n3\n", OBJECTIVE) == [[1], [2], [3]]
    assert read("time;Objective\n9;1,5\n9;2\n", OBJECTIVE) == [[1.5], [2]]
    assert read("cost\n1,5\n2\n3,25\n", OBJECTIVE) == [[1.5], [2], [3.25]]


def test_missing_parameters_take_their_defaults_and_say_so(read):
    notes = []
    assert read("qd,pdd\n1,5\n2,5\n", THETA, notes) == [[7, 8, 1], [7, 8, 2]]
    assert "'pd'" in notes[0]
    assert "'pdd'" in notes[0]


def test_a_block_may_be_named_like_the_vector(read):
    layout = Layout("x", 3, {"y": slice(0, 1), "x": slice(1, 3)})
    assert read("x0,x1,y\n1,2,3\n", layout) == [[3, 1, 2]]
    assert read("x0,x1,x2\n1,2,3\n", layout) == [[1, 2, 3]]


def test_an_endless_line_is_refused(read, monkeypatch):
    monkeypatch.setattr(text, "LONGEST_LINE", 100)
    with pytest.raises(ValueError, match="line 1 is longer"):
        read("1," * 100)


@pytest.mark.parametrize("delimiter", [",", ";", " ", "\t"])
def test_what_numpy_writes_is_read_back_exactly(read, delimiter):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(50, 3)) * 10.0 ** rng.integers(-300, 300, (50, 3))
    values[0] = np.nan, np.inf, -np.inf
    content = io.StringIO()
    np.savetxt(content, values, delimiter=delimiter, header=delimiter.join(["u0", "u1", "pg"]))
    np.testing.assert_array_equal(read(content.getvalue()), values)


def test_any_text_gives_rows_or_a_message_with_the_file(read):
    rng = random.Random(0)
    pieces = [
        "0",
        "1",
        "2.5",
        ",",
        ",",
        ";",
        "\n",
        "\n",
        '"',
        " ",
        "\t",
        "#",
        "u0",
        "u1",
        "pg",
        "x",
        "-",
        BODY,
    ]
    accepted = 0
    for _ in range(2000):
        try:
            rows = read("".join(rng.choices(pieces, k=rng.randrange(12))))
        except ValueError as error:
            assert "table.csv: " in str(error)
        else:
            accepted += 1
            assert {len(row) for row in rows} == {3}
    assert accepted > 20


def test_our_own_csv_reads_back_whatever_the_blocks_are_called(tmp_path):
    blocks = {"unit cost": slice(0, 1), "pd": slice(1, 2), "pd#2": slice(2, 3)}
    with open_writer(tmp_path / "t.csv", {"theta": Field((2, 3), np.dtype(float), blocks)}) as append:
        append({"theta": np.array(ROWS)})
    with open_table(tmp_path / "t.csv", Layout("theta", 3, blocks, np.zeros(3))) as table:
        assert table.read(0, 2).tolist() == ROWS

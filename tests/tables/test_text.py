import io
import random

import numpy as np
import pytest
from rich.progress import Progress

from batchnlp.tables import Field, Layout, lines, open_table, open_writer

X = Layout("x", 3, {"u": slice(0, 2), "pg": slice(2, 3)})
THETA = Layout("theta", 3, {"pd": slice(0, 2), "qd": slice(2, 3)}, np.array([7.0, 8.0, 9.0]), others=["pg"])
OBJECTIVE = Layout("objective", 1, {})
ROWS = [[1.5, -2.0, 0.25], [4.0, 5e-3, 6.125]]
BODY = "1.5,-2,0.25\n4,5e-3,6.125\n"


@pytest.fixture
def read(tmp_path):
    quiet = Progress(disable=True)

    def read(content, layout=X, notes=None):
        path = tmp_path / "table.csv"
        path.unlink(missing_ok=True)  # ext4 flushes a file that is written over
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with open_table(path, layout, quiet) as table:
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
        "u_101,u_205,pg\n" + BODY,
        "u,u.1,pg\n" + BODY,
        "V1,V2,V3\n" + BODY,
        "col2,col1,col3\n-2,1.5,0.25\n5e-3,4,6.125\n",
        "u north,u south,pg (MW)\n" + BODY,
        "# pg u0 u1\n0.25,1.5,-2\n6.125,4,5e-3\n",
        "# three short words\n" + BODY.replace(",", " "),
        "Results,,\n" + BODY,
        "day,a,b,c\nMon,1.5,-2,0.25\nTue,4,5e-3,6.125\n",
        ",1,2,3\n0,1.5,-2,0.25\n1,4,5e-3,6.125\n",
        "u0,u1,pg,note\n1.5,-2,0.25,first try\n4,5e-3,6.125,\n",
        "a,b,c,d,u0,u1,pg\nw,x,y,z,1.5,-2,0.25\nw,x,y,z,4,5e-3,6.125\n",
        ",u0,u1,pg\nMon,1.5,-2,0.25\nTue,4,5e-3,6.125\nTotal,5.5,-1.995,6.375\n",
        ",u0,u1,pg\n0,1.5,-2,0.25\nsubtotal,1.5,-2,0.25\n1,4,5e-3,6.125\nSUM 2024:,5.5,-2,6.38\n",
        ",1.5,-2,0.25\n,4,5e-3,6.125\nTotal,5.5,-1.995,6.375\n",
        "id,u0,u1,pg\ntotal outage,1.5,-2,0.25\nmax,4,5e-3,6.125\n",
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
        ("101,102,205\n" + BODY, "line 1 .* a header or an instance"),
        ("205,102,101\n" + BODY, "a header or an instance"),
        ("101,102,205\n50,60,70\n55,65,75\n", "a header or an instance"),
        ("Loads,,\nu,u,pg\n101,102,205\n" + BODY, "line 3 .* a header or an instance"),
        ("0,1,2\n1.5,2,3\n", "a header or an instance"),
        ("0,1,2\n5,7,9\n4,5,9\n", "a header or an instance"),
        ("12,25,31\n14,22,37\n26,47,68\n", "row 3 of its 3 rows of numbers is the sum"),
        ("101,102,103\n99.5,104.2,100.1\n", "a header or an instance"),
        ("u0,u1,pg\n1,2,3\n2,1,4\n3,3,7\n", "row 3 of its 3 rows of numbers is the sum"),
        (BODY + "5.5,-1.995,6.375\n", "row 3 of its 3 rows of numbers is the sum"),
        (BODY + "5.5,-1.995,6.375\n2.75,-0.9975,3.1875\n", "row 3 of its 4 rows"),
        ("id,u0,u1,pg\n0,1,2,3\n1,3,2,7\nTotal,4,4,5\n", "line 4 is called 'Total' and is not the sum"),
        ("id,u0,u1,pg\nTotal,4,4,10\n0,1,2,3\n1,3,2,7\n", "line 2 is called 'Total'"),
        ("id,u0,u1,pg\n0,1,2,3\n1,3,2,7\nAverage,2,2,5\n", "line 4 is called 'Average'"),
        ("hours,0.5,1,1.5\nMon,1.5,-2,0.25\n", "line 1, column 1: 'hours' is not a number"),
        ("a,b,Total\n" + BODY, "'Total' looks like a total"),
        ("pg (MW),u north,u south\n" + BODY, r"'pg \(MW\)' where 'u' belongs"),
        ("1_2,1_5,2_3\n" + BODY, "names no block"),
        ("u_205,u_101,pg\n" + BODY, "their order in 'u' is unknown"),
        (",0\npg,1\nu0,2\nu1,3\n", "looks transposed"),
        ("u0,u1,pg\nNA,NA,NA\n" + BODY, "line 2 looks like an instance, but 'NA'"),
        ("5 %,6 %,7 %\n" + BODY, "line 1 looks like an instance"),
        ('"1,234.5","2,345.5","3,456.5"\n' + BODY, "line 1 looks like an instance"),
        ("7,8,9,first try\n" + BODY, "line 1 is neither"),
        ("1.234;987;12.500\n", "the point in '1.234' on line 1 may mark decimals or thousands"),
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
    assert read("0,1,2,3,4\n0.3,0.9,0.1,0.7,0.2\n", wide) == [[0.3, 0.9, 0.1, 0.7, 0.2]]
    with pytest.raises(ValueError, match="a header or an instance"):
        read("0,1,2,3,4\n0.1,1.1,1.9,3.2,4.1\n", wide)


def test_a_header_of_decimals_is_not_an_instance(read):
    wide, hours = Layout("x", 4, {"v": slice(0, 4)}), "0.5,1.0,1.5,2.0\n"
    with pytest.raises(ValueError, match=r"line 1 rises in equal steps .* a header or an instance"):
        read(hours + "31.2,35.9,33.1,40.4\n", wide)
    for row in ("0.6,0.9,1.7,1.9", "10,20,30,40"):
        assert len(read(hours + row, wide)) == 2


def test_random_digits_are_all_instances(read):
    rng = np.random.default_rng(0)
    for count in rng.integers(2, 6, 100):
        rows = rng.integers(0, 10, (count, 3)).tolist()
        assert read("".join(f"{a},{b},{c}\n" for a, b, c in rows)) == rows


def test_one_column_is_one_instance_or_one_number_each(read):
    assert read(",0\n0,1\n1,2\n2,3\n") == read("1\n2\n3\n") == [[1, 2, 3]]
    assert read("cost\n1\n2\n3\n", OBJECTIVE) == [[1], [2], [3]]
    assert read("time;Objective\n9;1,5\n9;2\n", OBJECTIVE) == [[1.5], [2]]
    assert read("cost\n1,5\n2\n3,25\n", OBJECTIVE) == [[1.5], [2], [3.25]]


def test_missing_parameters_take_their_defaults_and_say_so(read):
    notes = []
    content = ",qd,day,id,pg[0],x.u[1],objective\n0,1,Mon,5,1,1,1\n1,2,Tue,6,1,1,1\n"
    assert read(content, THETA, notes) == [[7, 8, 1], [7, 8, 2]]
    assert "'pd'" in notes[0]
    assert "'day'" in notes[0]


@pytest.mark.parametrize(
    ("content", "column"),
    [
        ("pd0,pd1,qd (MVAr)\n1,2,5\n", r"qd \(MVAr\)"),
        ("pd0,pd1,qd (MVAr)\n1,2,five\n", r"qd \(MVAr\)"),
        ("pd0,pd1,reactive\n1,2,\n1,2,5\n", "reactive"),
        ("pd0,pd1,\n1,2,5\n", "column 3"),
        ("qd,theta0,theta1\n1,2,5\n", "theta0"),
        ("QD in MVAr\n1\n5\n2\n", "QD in MVAr"),
    ],
)
def test_a_column_that_may_be_a_missing_block_is_refused(read, content, column):
    with pytest.raises(ValueError, match=f"'{column}'.* matches no block of theta"):
        read(content, THETA)


@pytest.mark.parametrize(
    "rows",
    [
        [[1, 2, 3], [4, 5, 6]],
        [[1, 2, 4], [2, 4, 8], [3, 6, 12]],
        [[1, 0, 0], [0, 1, 1], [1, 1, 1]],
        [[1, 2, 3], [4, 5, 7]],
        [[1, 2, 3], [2, 3, 4.5]],
        [[2, 1, 3], [0.5, 1.5, 2.5]],
        [[1, 2, 3], [2, 1, 4], [3, 3, 7]],
        [[1, 0, 2], [0, 1, 1], [1, 1, 0], [2, 2, 3]],
        [[20, 10, 30], [40, 60, 15], [60, 70, 45]],
        [[0.5, 0.25, 1], [0.25, 0.5, 2], [0.75, 0.75, 3]],
        [[100, 50, 30], [101.5, 48.2, 31.1], [93.4, 55.5, 29.9]],
    ],
)
def test_plain_small_numbers_have_no_header_and_no_total(read, rows):
    assert read("".join(f"{a},{b},{c}\n" for a, b, c in rows)) == rows


def test_a_rounded_total_is_skipped_or_refused_but_random_rows_are_kept(read):
    rng = np.random.default_rng(0)
    for count in rng.integers(2, 60, 50):
        values = rng.uniform(20, 90, (count, 3))
        lines = ["{:.2f},{:.2f},{:.2f}\n".format(*row) for row in [*values, values.sum(axis=0)]]
        clean = read("".join(lines[:-1]))
        assert len(clean) == count
        days = "".join(f"day,{line}" for line in lines[:-1])
        assert read(f",u0,u1,pg\n{days}Total,{lines[-1]}") == clean
        with pytest.raises(ValueError, match="is the sum"):
            read("".join(lines))


def test_subscripts_must_span_the_shape_of_their_block(read):
    layout = Layout("x", 6, {"u": slice(0, 6)}, shapes={"u": (2, 3)})
    by_column = ";".join(f"u[{i},{j}]" for j in range(3) for i in (1, 2))
    assert read(by_column + "\n0;3;1;4;2;5\n", layout) == [[0, 1, 2, 3, 4, 5]]
    with pytest.raises(ValueError, match=r"has shape \(2, 3\), but the header's subscripts span \(3, 2\)"):
        read(";".join(f"u[{i},{j}]" for i in range(3) for j in range(2)) + "\n0;3;1;4;2;5\n", layout)


def loads(*subscripts):
    return Layout("theta", 3, {"pd": slice(0, 3)}, np.zeros(3), subscripts={"pd": subscripts})


@pytest.mark.parametrize(
    ("header", "subscripts"),
    [
        ("pd_101,pd_205,pd_7", (205, 7, 101)),
        ("101,205,7", (205, 7, 101)),
        ("bus 101,bus 205,bus 7", (205, 7, 101)),
        ("pd,pd,pd\n101,205,7", (205, 7, 101)),
        ("pd[2],pd[0],pd[1]", (205, 7, 101)),
        ("pd[Wed],pd['Mon'],PD[Tue]", ("Mon", "Tue", "Wed")),
        ("Wed,Mon,Tue", ("Mon", "Tue", "Wed")),
    ],
)
def test_columns_go_by_the_problem_s_own_subscripts(read, header, subscripts):
    assert read(header + "\n3.5,1.5,2.5\n", loads(*subscripts)) == [[1.5, 2.5, 3.5]]


def test_a_short_count_may_be_an_instance_although_the_subscripts_count_too(read):
    with pytest.raises(ValueError, match="a header or an instance"):
        read("1,2,3\n1.5,2.5,3.5\n", loads(1, 2, 3))


def test_numbers_above_labelled_rows_are_a_header(read):
    assert read(",101,205,7\nMon,3,1,2\nTue,6,4,5\n", loads(205, 7, 101)) == [[1, 2, 3], [4, 5, 6]]


def test_subscripts_that_the_problem_lacks_or_has_in_another_order(read):
    with pytest.raises(ValueError, match="'pd_206' is no entry of 'pd'"):
        read("pd_7,pd_101,pd_206\n" + BODY, loads(205, 7, 101))
    with pytest.raises(ValueError, match="another order: count from 0"):
        read("pd_1,pd_2,pd_3\n" + BODY, loads(2, 1, 3))
    assert read("pd_2,pd_1,pd_3\n" + BODY, loads(2, 1, 3)) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Costs\n0,5\n1,7\n2,9\n", "follow the row's number"),
        ("cost\n1,234\n5,678\n", "decimals or thousands"),
        ('cost\n1.5\n""\n2.5\n', "line 3, column 1: the cell is empty"),
        ("2024\n1.5\n2.5\n", "a header or an instance"),
        ("#N/A\n1.5\n2.5\n", "looks like an instance"),
    ],
)
def test_one_column_that_is_ambiguous(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content, OBJECTIVE)


def test_a_block_may_be_named_like_the_vector(read):
    layout = Layout("x", 3, {"y": slice(0, 1), "x": slice(1, 3)})
    assert read("x0,x1,y\n1,2,3\n", layout) == [[3, 1, 2]]
    assert read("x0,x1,x2\n1,2,3\n", layout) == [[1, 2, 3]]


def test_an_endless_line_is_refused(read, monkeypatch):
    monkeypatch.setattr(lines, "LONGEST_LINE", 100)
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
    for content in {"".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(2000)}:
        try:
            rows = read(content)
        except ValueError as error:
            assert "table.csv: " in str(error)
        else:
            accepted += 1
            assert {len(row) for row in rows} == {3}
    assert accepted > 20


def test_our_own_csv_reads_back_whatever_the_blocks_are_called(tmp_path):
    names = ["a b", "a_b", "a-b", "a_b_2", "A_b", "a", "a[0]", "a.1", "theta.a", "pd#2", "objective", "theta"]
    rng = np.random.default_rng(0)
    for trial in range(40):
        chosen = rng.permutation(names)[: rng.integers(1, 13)].tolist()
        blocks = {name: slice(2 * i, 2 * i + 2) for i, name in enumerate(chosen)}
        values, path = rng.random((3, 2 * len(blocks))), tmp_path / f"{trial}.csv"
        fields = {"objective": Field((3,), values.dtype), "theta": Field(values.shape, values.dtype, blocks)}
        with open_writer(path, fields) as append:
            append({"objective": np.zeros(3), "theta": values})
        header = path.read_text().splitlines()[0].split(",")
        assert len(set(header)) == len(header)
        with open_table(path, Layout("theta", values.shape[1], blocks, 0 * values[0])) as table:
            np.testing.assert_array_equal(table.read(0, 3), values)

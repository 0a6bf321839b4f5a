"""Workbooks, Parquet, MATLAB and gzipped files."""

import datetime
import gzip
import random
import sys
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io

from batchnlp.tables import Layout, matlab, open_table, reading, workbooks

BLOCKS = {"u": slice(0, 6), "price": slice(6, 7)}
THETA = Layout("theta", 7, BLOCKS, np.full(7, 9.0), shapes={"u": (2, 3)})
VALUES = np.random.default_rng(0).random((4, 7)).round(12)
U, PRICE = VALUES[:, :6].reshape(4, 2, 3), VALUES[:, 6]
HEADER = [*(f"u[{i}]" for i in range(6)), "price"]
COLUMNS = dict(zip(HEADER, VALUES.T, strict=True))


def read(path):
    with open_table(path, THETA) as table:
        return np.vstack([table.read(i, min(i + 3, table.count)) for i in range(0, table.count, 3)])


def assert_read(path):
    np.testing.assert_array_equal(read(path), VALUES)


def save_workbook(path, **sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def save_parquet(path, columns):
    table = pytest.importorskip("pyarrow").table(columns)
    pytest.importorskip("pyarrow.parquet").write_table(table, path, row_group_size=3)
    return path


def save_hdf5_mat(path, **variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            file.create_dataset(name, data=values.T).attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


SAVERS = {
    "t.csv": lambda path: np.savetxt(path, VALUES, delimiter=","),
    "t.npy": lambda path: np.save(path, VALUES),
    "t.npz": lambda path: np.savez(path, theta=VALUES),
    "t.mat": lambda path: scipy.io.savemat(path, {"theta": VALUES}, do_compression=True),
    "t.xlsx": lambda path: save_workbook(path, data=VALUES.tolist()),
    "t.parquet": lambda path: save_parquet(path, COLUMNS),
}


def test_a_sheet_follows_the_rules_of_text(tmp_path):
    days = [[None, datetime.date(2024, 5, 1 + i), *row] for i, row in enumerate(VALUES.tolist())]
    days[1][2] = str(days[1][2])
    rows = [['Loads; "May"\n2024'], [], [None, "day", *HEADER], *days[:2], [], *days[2:]]
    assert_read(save_workbook(tmp_path / "T.XLSX", May=[*rows, [None, "Total", *VALUES.sum(axis=0)]]))


def test_one_of_several_sheets_must_be_named(tmp_path):
    path = save_workbook(tmp_path / "t.xlsx", May=VALUES.tolist(), June=[[1] * 7])
    assert_read(path / "may")
    assert_read(save_workbook(tmp_path / "named.xlsx", x=[[1] * 7], Theta=VALUES.tolist()))
    with pytest.raises(ValueError, match="the sheets 'Sheet', 'May', 'June': name one"):
        read(path)
    with pytest.raises(ValueError, match="no sheet 'July'"):
        read(path / "July")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["=A1"] * 7, "line 2.*formula"),
        (["#DIV/0!"] * 7, "line 2.*#DIV/0!"),
        ([1, None, *[1] * 5], "is empty"),
    ],
)
@pytest.mark.parametrize("flag", [b"1", b"0"])
def test_a_cell_without_a_number_is_refused(tmp_path, row, message, flag):
    written = save_workbook(tmp_path / "written.xlsx", data=[[0.5] * 7, row, [1.5] * 7])
    with zipfile.ZipFile(written) as source, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b'OnLoad="1', b'OnLoad="' + flag))
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "t.xlsx")


def test_parquet_by_column_or_by_list(tmp_path):
    with_total = {name: [*values, values.sum()] for name, values in reversed(COLUMNS.items())}
    for columns in (
        {"day": ["Mon", None, "Wed", "Thu", "Total"], **with_total},
        {str(i): values for i, values in enumerate(VALUES.T)},
        {"price": PRICE, "u": U.tolist(), "tags": [["a"], [], ["b", "c"], None]},
        {"anything": VALUES.tolist()},
    ):
        assert_read(save_parquet(tmp_path / "t.parquet", columns))


def test_the_index_of_a_data_frame_is_not_data(tmp_path):
    pytest.importorskip("pyarrow")
    pytest.importorskip("pandas").DataFrame(VALUES, index=[5, 2, 9, 1]).to_parquet(tmp_path / "t.parquet")
    assert_read(tmp_path / "t.parquet")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"price": ["1", "2"]}, "'price' must hold numbers"),
        ({"price": [1.0], "demand": [2.0]}, "'demand' matches no block"),
        ({"price": np.zeros(0)}, "no instances"),
        ({"u": [[1] * 6, [1] * 5, [1] * 7]}, "not every row of 'u'"),
        ({"u": U.transpose(0, 2, 1).tolist()}, r"shape \(2, 3\)"),
    ],
)
def test_parquet_that_does_not_fit(tmp_path, columns, message):
    with pytest.raises(ValueError, match=rf"t\.parquet: .*{message}"):
        read(save_parquet(tmp_path / "t.parquet", columns))


@pytest.mark.parametrize("price", [PRICE[None], PRICE[:, None]], ids=["row", "column"])
def test_matlab_arrays_are_as_matlab_shows_them(tmp_path, price):
    scipy.io.savemat(tmp_path / "7.mat", {"u": U, "price": price, "title": "May", "options": {"tol": 1}})
    save_hdf5_mat(tmp_path / "73.mat", u=U, price=price)
    assert_read(tmp_path / "7.mat")
    assert_read(tmp_path / "73.mat")


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"data": {"u": U}}, "class struct.*-struct"),
        ({"u": U, "data": {"price": PRICE}}, "'data' matches no block"),
        ({"theta": VALUES * 1j}, "real numbers"),
        ({"theta": VALUES.T}, "transposed"),
    ],
)
def test_matlab_variables_that_do_not_fit(tmp_path, variables, message):
    scipy.io.savemat(tmp_path / "t.mat", variables)
    with pytest.raises(ValueError, match=rf"t\.mat: .*{message}"):
        read(tmp_path / "t.mat")


@pytest.mark.parametrize("name", SAVERS)
def test_any_format_may_be_gzipped(tmp_path, name):
    SAVERS[name](tmp_path / name)
    packed, path = gzip.compress((tmp_path / name).read_bytes()), tmp_path / f"{name}.GZ"
    path.write_bytes(packed)
    assert_read(path)
    path.write_bytes(packed[:-9])
    with pytest.raises(ValueError, match="not a readable gzip file"):
        read(path)


@pytest.mark.parametrize("name", ["t.mat", "t.xlsx", "t.parquet"])
def test_a_file_cut_short_or_of_another_format_is_refused_by_name(tmp_path, name):
    rng, path = random.Random(0), tmp_path / name
    SAVERS[name](path)
    intact = path.read_bytes()
    for content in [b"", b"1,2,3\n" * 50, *(intact[: rng.randrange(len(intact))] for _ in range(20))]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=name):
            read(path)


@pytest.mark.parametrize(
    ("name", "limit", "message"),
    [
        ("t.csv.gz", f"{reading.__name__}.MOST_UNPACKED_BYTES", "unpacks to more"),
        ("t.xlsx", f"{workbooks.__name__}.MOST_UNPACKED_BYTES", "may unpack to"),
        ("t.xlsx", f"{workbooks.__name__}.MOST_CELLS", "may span"),
        ("t.mat", f"{matlab.__name__}.MOST_VALUES", "more than 20 values"),
        ("t.parquet", "batchnlp.tables.parquet.MOST_VALUES", "may hold 20 values"),
    ],
)
def test_a_file_that_expands_past_its_limit_is_refused(tmp_path, monkeypatch, name, limit, message):
    SAVERS[name.removesuffix(".gz")](tmp_path / name)
    monkeypatch.setattr(limit, 20)
    with pytest.raises(ValueError, match=message):
        read(tmp_path / name)


def test_a_missing_library_names_its_extra(tmp_path, monkeypatch):
    SAVERS["t.xlsx"](tmp_path / "t.xlsx")
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ImportError, match="`excel` extra"):
        read(tmp_path / "t.xlsx")

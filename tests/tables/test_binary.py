import csv
import random

import h5py
import numpy as np
import pytest

from batchnlp.tables import Field, Layout, open_table, open_writer

BLOCKS = {"u": slice(0, 6), "t": slice(6, 7)}
X = Layout("x", 7, BLOCKS, shapes={"u": (2, 3)})
VALUES = np.arange(70.0).reshape(10, 7)


def read(path, layout=X):
    with open_table(path, layout) as table:
        return np.vstack([table.read(i, min(i + 3, table.count)) for i in range(0, table.count, 3)])


def save_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


@pytest.fixture(params=[(".npz", np.savez), (".npz", np.savez_compressed), (".h5", save_hdf5)])
def save(request, tmp_path):
    suffix, write = request.param

    def save(**arrays):
        write(tmp_path / f"data{suffix}", **arrays)
        return tmp_path / f"data{suffix}"

    return save


@pytest.mark.parametrize("dtype", ["<f8", ">f8", "f4", "i2", "u1"])
@pytest.mark.parametrize("order", "CF")
def test_npy_of_any_real_type_and_order(tmp_path, dtype, order):
    np.save(tmp_path / "x.npy", VALUES.astype(dtype, order=order))
    np.testing.assert_array_equal(read(tmp_path / "x.npy"), VALUES)


@pytest.mark.parametrize("order", "CF")
def test_whole_or_by_block(save, order):
    whole, u = VALUES.copy(order), VALUES[:, :6].reshape(10, 2, 3).copy(order)
    for arrays in (
        {"x": whole, "theta": u},
        {"anything": whole},
        {"t": VALUES[:, 6], "U": u, "other": whole},
    ):
        np.testing.assert_array_equal(read(save(**arrays)), VALUES)


def test_a_single_row_serves_every_instance(save):
    expected = np.column_stack([np.tile(VALUES[0, :6], (10, 1)), VALUES[:, 6]])
    np.testing.assert_array_equal(read(save(u=VALUES[0, :6], t=VALUES[:, 6])), expected)
    np.testing.assert_array_equal(read(save(u=VALUES[:1, :6], t=6.0)), VALUES[:1])


def test_one_instance_of_a_block_needs_no_batch_axis(save):
    np.testing.assert_array_equal(read(save(u=VALUES[0, :6].reshape(2, 3), t=6.0)), VALUES[:1])


def test_blocks_of_one_shape_may_be_stacked_but_not_interleaved(save):
    layout, stacked = Layout("x", 6, {"p": slice(0, 3), "q": slice(3, 6)}), VALUES[:, :6].reshape(10, 2, 3)
    np.testing.assert_array_equal(read(save(x=stacked), layout), VALUES[:, :6])
    with pytest.raises(ValueError, match=r"needs instances of shape \(2, 3\)"):
        read(save(x=stacked.transpose(0, 2, 1)), layout)


THETA = Layout("theta", 3, {"pd": slice(0, 2), "price": slice(2, 3)}, np.array([7.0, 8, 9]), others=["pg"])


def test_an_array_that_may_be_a_missing_block_is_refused(save):
    loads, column = VALUES[:3, :2], VALUES[:3, 2]
    known = {"pg": column, "x": VALUES[:3], "objective": column, "seed": 1, "title": np.array([b"May"])}
    np.testing.assert_array_equal(read(save(pd=loads, **known), THETA), np.column_stack([loads, [9] * 3]))
    with pytest.raises(ValueError, match="no 'price', and 'cost' matches no block"):
        read(save(pd=loads, cost=column), THETA)
    with pytest.raises(ValueError, match="'prices' may be 'price' or all of theta"):
        read(save(prices=column), THETA)


def test_a_block_of_the_other_vector_is_not_taken_for_this_one(save):
    angles = Layout("theta", 2, {"pd": slice(0, 2)}, np.zeros(2), others=["theta", "PD"])
    np.testing.assert_array_equal(
        read(save(theta=VALUES, pd=VALUES[:, :2], PD=VALUES), angles), VALUES[:, :2]
    )
    with pytest.raises(ValueError, match="also a block of the model"):
        read(save(theta=-VALUES[:, :2], pd=VALUES[:, :2]), angles)


def test_a_linked_block_does_not_fall_back_on_its_default(tmp_path):
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file.update({"pd": VALUES[:, :2], "id": VALUES[:, 2], "price": h5py.SoftLink("/id")})
    with pytest.raises(ValueError, match="'price' is a link"):
        read(tmp_path / "t.h5", THETA)
    with h5py.File(tmp_path / "t.h5", "a") as file:
        del file["price"]
        file["price"] = file["id"]
    np.testing.assert_array_equal(read(tmp_path / "t.h5", THETA), VALUES[:, :3])


def test_the_group_of_the_vector_is_taken_among_groups_with_its_blocks(save):
    arrays = {"x/u": VALUES[:, :6], "x/t": VALUES[:, 6], "z_lower/u": -VALUES[:, :6]}
    np.testing.assert_array_equal(read(save(**arrays)), VALUES)


def test_a_group_or_an_array_can_be_named(save):
    path = save(**{"train/x": VALUES, "test/x": -VALUES})
    with pytest.raises(ValueError, match="name one group"):
        read(path)
    np.testing.assert_array_equal(read(path / "test"), -VALUES)
    np.testing.assert_array_equal(read(path / "train/x"), VALUES)
    with pytest.raises(ValueError, match="no array or group 'valid'"):
        read(path / "valid")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": VALUES.T}, "transposed"),
        ({"x": VALUES[:, :6]}, "1 too few"),
        ({"u": VALUES[:, :6].reshape(10, 3, 2), "t": 1}, r"shape \(2, 3\), but they have shape \(3, 2\)"),
        ({"u": VALUES[:, :6].reshape(2, 3, 10), "t": 1}, "transposed"),
        ({"x": VALUES[:0]}, "no instances"),
        ({"x": VALUES * 1j}, "real numbers, not complex128"),
        ({"u": VALUES[:, :6]}, "also needs 't'"),
        ({"u": VALUES[:, :6], "t": np.zeros(4)}, "differ in their number of rows.*'t' has 4"),
        ({"a": VALUES, "b": VALUES}, "expected an array named 'x'.*found 'a', 'b'"),
    ],
)
def test_arrays_that_do_not_fit(save, arrays, message):
    with pytest.raises(ValueError, match=f"data.*{message}"):
        read(save(**arrays))


def test_nothing_is_unpickled(tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    objects = np.full((2, 7), Marker())
    np.save(tmp_path / "x.npy", objects)
    np.savez(tmp_path / "x.npz", x=objects)
    for name in ("x.npy", "x.npz"):
        with pytest.raises(ValueError, match="real numbers, not object"):
            read(tmp_path / name)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.h5", "x.csv"])
def test_a_missing_file(tmp_path, name):
    with pytest.raises(ValueError, match=f"{name}: No such file"):
        read(tmp_path / name)


def test_a_truncated_file_is_refused_before_any_row_is_read(tmp_path, save):
    np.save(tmp_path / "data.npy", VALUES)
    for path in (tmp_path / "data.npy", save(x=VALUES)):
        path.write_bytes(path.read_bytes()[:-9])
        with pytest.raises(ValueError, match=r"cut short|not a readable"), open_table(path, X):
            pass


def test_a_damaged_archive_is_never_misread(tmp_path):
    rng, path = random.Random(0), tmp_path / "x.npz"
    for write in (np.savez, np.savez_compressed):
        write(path, x=VALUES)
        intact = path.read_bytes()
        for _ in range(300):
            damaged = bytearray(intact)
            damaged[rng.randrange(len(damaged))] = rng.randrange(256)
            path.write_bytes(damaged)
            try:
                values = read(path)
            except ValueError as error:
                assert "x.npz" in str(error)
            else:
                np.testing.assert_array_equal(values, VALUES)


STRUCTURE = np.array([[0, 2], [1, 5]])
FIELDS = {
    "f": Field((10,), np.dtype("f4")),
    "x": Field((10, 7), np.dtype("f8"), {"u": slice(0, 6), ";=1+1": slice(6, 7)}),
    "none": Field((10, 0), np.dtype("f8")),
    "j": Field((10, 2), np.dtype("f8"), structure=("where", STRUCTURE)),
}
ARRAYS = {"f": VALUES[:, 0], "x": VALUES / 7, "none": VALUES[:, :0], "j": VALUES[:, 2:4]}


def write(path):
    with open_writer(path, FIELDS) as append:
        for rows in (slice(0, 4), slice(4, 10)):
            append({name: array[rows] for name, array in ARRAYS.items()})


@pytest.mark.parametrize(("name", "load"), [("r.npz", np.load), ("r.h5", h5py.File)])
def test_written_arrays(tmp_path, name, load):
    write(tmp_path / name)
    with load(tmp_path / name) as file:
        assert set(file) == {*ARRAYS, "where"}
        assert file["f"].dtype == np.float32
        for key, array in (ARRAYS | {"where": STRUCTURE}).items():
            np.testing.assert_array_equal(file[key], array)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_written_csv_is_exact_and_holds_no_formula(tmp_path):
    write(tmp_path / "r.csv")
    header, *rows = csv.reader((tmp_path / "r.csv").read_text().splitlines())
    assert header == ["f", *(f"x.u[{i}]" for i in range(6)), "x.__1_1[0]", "j[0,1]", "j[2,5]"]
    np.testing.assert_array_equal(np.array(rows, float), np.column_stack(list(ARRAYS.values())))


@pytest.mark.parametrize("name", ["r.npz", "r.h5", "r.csv"])
def test_an_interrupted_write_leaves_the_old_file(tmp_path, name):
    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt), open_writer(tmp_path / name, FIELDS) as append:
        append({key: array[:4] for key, array in ARRAYS.items()})
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("r.npy", "holds one array"), ("r.xlsx", "must end in"), ("no/r.npz", "No such file")],
)
def test_targets_that_cannot_be_written(tmp_path, name, message):
    with pytest.raises(ValueError, match=message):
        write(tmp_path / name)

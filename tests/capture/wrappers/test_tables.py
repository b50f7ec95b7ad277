"""pandas' columns, Series arithmetic and loops over rows."""

import subprocess
import sys

import numpy as np
import pytest

from pijit.deopt import wrappers

pd = pytest.importorskip("pandas", minversion="2.2.3")


def frame(**options):
    columns = {"a": [1.5, np.nan, -3, 4], "b": [2.0, 0, 1, 5], "n": [1, 0, -3, 4]}
    columns |= {"f": np.float32([1, 2, 3, 4]), "ok": [True, False, True, True]}
    return pd.DataFrame(columns | {"size": np.uint8([1, 2, 3, 200])}, **options)


def mixed():
    return frame().assign(when=pd.date_range("2020", periods=4), side=list("wxyz"))


@pytest.mark.parametrize(
    "program",
    [
        lambda d, i: (d["a"], d["a"].to_numpy(), d.n.values, d.side, d.when.to_numpy(), len(d)),
        lambda d, i: (d.a.iloc[i], d.n.iat[-1], d.a[i], d.at[i, "n"], d.iloc[i, 3], (-d.a)[i]),
        lambda d, i: (d.a / d.b, d.a * d.a, i - d.n, d.f * np.float64(2), (d.a > 0) & d.ok),
        lambda d, i: (np.sqrt(d.a), np.maximum(d.a, d.b), (d.b + np.arange(4)).to_numpy()),
        lambda d, i: (d.a.sum(), d.a.mean(), (d.n * i).sum(), d.ok.mean()),
        lambda d, i: [x * n for x, n in zip(d.f, d["n"], strict=True)],
    ],
    ids=["columns", "elements", "operators", "ufuncs", "reductions", "zip"],
)
def test_columns_are_arrays(program, same):
    same(program, (mixed(), 2))


def test_rows(same):
    def total(table):
        found = 0
        for row in table.itertuples():
            found += row.n * row.Index + row[2] + row.size
        for _, b, n, *_ in table.itertuples(index=False, name=None):
            found += b * n
        return found, row

    same(total, (frame(index=[7, 5, 3, 1]),))


def test_an_exit_rebuilds_rows_with_columns_of_any_dtype(same):
    def product(table):
        found, seen = 1, []
        for row in table.itertuples():
            found *= 2**40 + row.n if row.side != "x" else 1
            seen.append(row)
        return found, seen

    assert same(product, (mixed(),), generated=False).side_exits


def test_columns_that_a_loop_does_not_read_are_made_only_at_an_exit(same):
    def product(table, factor):
        found = 1
        for row in table.itertuples():
            found *= factor + row.n
        return found, row

    table = mixed().set_index("side").assign(kind=pd.Categorical([1, 2, 1, 2]))
    same(product, (table, 5))
    assert same(product, (table, 2**40), generated=False).side_exits


def test_a_row_keeps_the_text_that_it_had(same):
    def rename(table):
        for row in table.itertuples():
            table.loc[:, "side"] = f"after {row.n}"
        return row

    same(rename, (mixed(),), generated=False, rounds=2)


def test_a_row_that_a_later_call_could_see_is_made_once(same, monkeypatch):
    def last(table):
        total = 0
        for row in table.itertuples():
            total += row.n
        return table.assign(total=total)

    made = []
    row_class = wrappers.row_class
    monkeypatch.setattr(wrappers, "row_class", lambda *data: made.append(1) or row_class(*data))
    table = pd.concat([frame()] * 25, ignore_index=True)
    same(last, (table,), generated=False, rounds=2)
    assert len(made) < len(table)


def test_later_rows_show_a_write(same):
    def carry(table):
        for row in table.itertuples():
            if row.Index < 3:
                table.at[row.Index + 1, "n"] = row.n + 10

    same(carry, (frame(),), generated=False, rounds=2)


def test_copy_on_write(same):
    def write(table):
        loose, column = table.b.to_numpy(), table.n
        held = column.to_numpy()
        table.iloc[0, 2] = 9
        result = alias = column + 1
        result += 1
        result.name = "other"
        table.a.to_numpy()[0] = 1 if loose is held else 2
        return column, held, alias

    def keep(table):
        column = table.a
        held = column.to_numpy()
        table.iloc[0, 0] = 9
        table["b"][0] = 9
        return held, column * 2, table.a * 2

    same(write, (frame(),), generated=False, rounds=2)
    same(keep, (frame(),), generated=False, rounds=2)


def test_results_share_their_index_as_in_pandas(same):
    def shared(s, table):
        results = s + 1, -s, np.exp(s), np.maximum(s, s), table.a
        return [each.index is s.index for each in results], table.a is table.a

    same(shared, lambda: ((table := frame()).b, table), generated=False, rounds=2)


def test_what_needs_alignment_or_has_attributes_is_left_to_pandas(same):
    def add(left, right):
        return left.a + right.b, left.b[0]

    noted, other = frame(), frame(index=[3, 2, 1, 0])
    noted.attrs["unit"] = "m"
    whole = frame().assign(a=[1, 2, 3, 4])
    calls = [(frame(), frame()), (frame(), other), (other, other), (noted, frame()), (whole, whole)]
    assert same(add, *calls, generated=False).side_exits


def test_a_frame_made_by_a_call_is_learned(same):
    def spread(table):
        rows = table.dropna()
        return (rows.a * rows.b).sum()

    same(spread, (frame(),), generated=False, rounds=4)


def test_a_column_s_array_is_written_only_if_pandas_allows_it(same):
    def scale(table):
        values, doubled = table.a.to_numpy(), table.a * 2
        values[0] = 7
        doubled.values[2] = 5
        return table.a + doubled

    same(scale, (frame(),), generated=pd.__version__ < "3")


def test_writes_to_a_series(same):
    def fill(given, counts, i):
        made = given * 2
        made[i] = given.iloc[-1] = 1.5
        made.iat[0] = given.at[i] = 7
        counts.loc[1] = i
        return made, given.shape, made.abs().to_numpy(dtype=float), np.asarray(counts)

    same(fill, lambda: (pd.Series([1.0, 2, -3]), pd.Series([4, 5]), 1))


@pytest.mark.parametrize("key", [1, -1])
def test_a_write_that_pandas_must_make(same, key):
    def write(series, value):
        for _ in range(2):
            series[key] = value
        return series

    def given(value, name="a"):
        return lambda: (kept.append(table := frame()) or table[name], value)

    kept = []
    same(write, given(2.5), given(2**60 + 1), given(2.5, "n"), generated=False, rounds=2)
    assert all(map(pd.DataFrame.equals, kept[::2], kept[1::2]))


@pytest.mark.skipif(pd.__version__ < "3", reason="the rows are views")
@pytest.mark.parametrize("columns", [["a", "n"], ["a", "ok", "when", "side"]])
def test_iterrows(same, columns):
    def total(table, factor):
        found = 1
        for label, row in table.iterrows():
            found *= factor + label + (1 if row["a"] > 0 else 0)
        return found, row.a, row[columns[1]], row

    def change(table):
        seen = []
        for _, row in table.iterrows():
            table.iloc[-1, 0] += 1
            row["a"] += 1
            seen.append(row.a)
        return seen

    table = mixed()[columns]
    same(total, (table, 2), generated=len(columns) == 2)
    assert same(total, (table, 2**40), generated=False).side_exits
    same(change, (table.set_axis(list("pqrs")),), generated=False, rounds=2)


def test_pandas_is_not_imported():
    program = """if True:
        import sys, numpy as np, pijit
        assert pijit.jit(lambda t: t[1] - t[0])(np.array([1, 3], "M8[s]")) == np.timedelta64(2, "s")
        assert "pijit.capture.wrappers" in sys.modules and "pandas" not in sys.modules"""
    subprocess.run([sys.executable, "-c", program], check=True)

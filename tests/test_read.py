import datetime
import subprocess
import sys

import h5py
import numpy as np
import openpyxl
import polars as pl
import pytest
import scipy.io

import freerun as fr
from freerun._io.reading import FORMAT_OPTIONS, column_names

T, U, Y = [0, 0.5, 1, 1.5], [1, -2.25, 3, 4], [10.5, 11, 12.125, 13]
BODY = "0,1,10.5\n0.5,-2.25,11\n1,3,12.125\n1.5,4,13\n"
CLEAN = "t,u,y\n" + BODY


@pytest.fixture
def saved(tmp_path):
    def save(content, name="run.csv"):
        (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def assert_is_clean(data):
    assert (data.t.tolist(), data.u.tolist(), data.y.tolist()) == (T, U, Y)


def european(text, separator=";"):
    return text.replace(",", separator).replace(".", ",")


def quoted(text, separator=","):
    return "".join(",".join(f'"{cell}"' for cell in line.split(separator)) + "\n" for line in text.splitlines())


VARIANTS = {
    "clean": CLEAN,
    **{f"separator {mark!r}": CLEAN.replace(",", mark) for mark in (";", "\t", "|", " ", "   ", ", ", " \t ")},
    **{f"decimal commas {mark!r}": european(CLEAN, mark) for mark in (";", "\t", " ")},
    **{f"ending {end!r}": CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n", ",\n", "\n\n", "\n,,\n")},
    **{name: ("°C\n" + CLEAN).encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")},
    "quoted": quoted(CLEAN),
    "quoted decimal commas": quoted(european(CLEAN), ";"),
    "declared separator": "sep=:\n" + CLEAN.replace(",", ":"),
    "preamble": 'Rig 2, 5" pipe\nRate,100\n2024-03-01\nOperator,Ann,lab\n\n' + CLEAN,
    "long preamble": "".join(f"Setting {n},{n}\n" for n in range(60)) + CLEAN,
    "padded preamble": "Rig 2,,\n2024-03-01,,\n,,\n" + CLEAN,
    "comments": "# made, by, hand\n" + CLEAN.replace("\n1,", " # note\n% 1,2,3\n1,"),
    "commented header": "# rig 2\n# " + CLEAN.replace(",", " "),
    **{f"units {units}": f"t,u,y\n{units}\n{BODY}" for units in ("(s),(V),(cm)", "s,V,furlong", ",-,-")},
    "footer": CLEAN + "\nEnd of data\n\0\0",
    "notes": 't,u,y,note\n0,1,10.5,"a, b"\n0.5,-2.25,11\n1,3,12.125,"two\nlines"\n1.5,4,13,5" pipe\n',
    "notes with digits": "t\tu\ty\tnote\n" + BODY.replace(",", "\t").replace("\n", "\tstep 1\n"),
    "spellings": "t,u,y\n0,on,1.05D+01\n.5,\u22122.25,+11\n1.,3,12.125\n1.5,4e0,13\n",
    "case and spaces": " T , U,Y \n" + BODY,
}


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_variants_of_a_file_give_the_same_numbers(saved, content):
    assert_is_clean(fr.read(saved(content), "u", "y", "t"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["Température (°C)", "µ", "Höhe", "<script>", "=SUM(A1)", "*/", "m³/h"])
def test_names_are_kept_as_they_are(saved, encoding, name):
    path = saved(f"time,pump,{name}\n{BODY}".encode(encoding))
    assert fr.read(path, 1, 2).outputs == (name,)
    assert column_names(path) == ["time", "pump", name]


def test_columns_by_position_and_without_a_header(saved):
    path = saved(BODY)
    assert_is_clean(data := fr.read(path, "1", [2], 0))
    assert (data.inputs, data.outputs, column_names(path)) == (("u",), ("y",), [])
    assert (fr.read(path, [0, 1]).inputs, fr.read(path, 1).y, fr.read(path, None, 2).dt) == (("u1", "u2"), None, None)
    data = fr.read(path, 1, 2, dt=2, hold="zoh", periodic=True)
    assert (data.dt, data.hold, data.periodic) == (2, "zoh", True)


@pytest.mark.parametrize(
    ("content", "message", "settled_by", "expected"),
    [
        ('y\n"1,234"\n"2,500"\n', "'1,234' at line 2.*decimal=", {"decimal": "."}, [1234, 2500]),
        ("y;z\n1,234;1\n2,500;1\n", "decimal=", {"decimal": ","}, [1.234, 2.5]),
        ("y;z\n998;1\n1.002;1\n", "'1.002' at line 3", {"decimal": ","}, [998, 1002]),
        ("1,5\n2,25\n", "separator=',' or decimal=','", {"decimal": ","}, [1.5, 2.25]),
        ("y,1,2\n5,6,7\n6,7,8\n", "header=1", {"header": 1}, [5, 6]),
        ("y,z\n1,2\nOVER,3\n4,5\n", "'OVER' at line 3.*missing=", {"missing": "OVER"}, [1, np.nan, 4]),
        ("y,z\n1,2\ninf,3\n4,5\n", "line 3.*missing='inf'", {"missing": "inf"}, [1, np.nan, 4]),
        ("y,z\n1,2\nPAUSE\n4,5\n", "line 3.*comment=", {"comment": "PAUSE"}, [1, 4]),
        ("y~z\n1~2\n4~5\n", "separator=", {"separator": "~"}, [1, 4]),
        ("y\n1\n4\n".encode("utf-16-le"), "encoding=", {"encoding": "utf-16-le"}, [1, 4]),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(saved, content, message, settled_by, expected):
    with pytest.raises(fr.FreerunError, match=message):
        fr.read(saved(content), outputs=0)
    assert settled_by.keys() <= FORMAT_OPTIONS.keys()
    np.testing.assert_array_equal(fr.read(saved(content), outputs=0, **settled_by).y, expected)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("y\n1,5\n2,25\n", [1.5, 2.25]),
        ("y;z\n1,234;0,5\n2,500;1\n", [1.234, 2.5]),
        ("y;z\n1.234,5;1\n2 500;1\n", [1234.5, 2500]),
        ("y,z\n1,0\n#N/A,0\n,0\n-999,0\n2,0\n", [1, np.nan, np.nan, np.nan, 2]),
        ("y,z\n" + "0,0\n" * 2000 + "0.4,0\n", [0] * 2000 + [0.4]),
        ("y,z\n1,0\n2,0\n,0\n,0\n", [1, 2]),
    ],
    ids=range(6),
)
def test_numbers(saved, content, expected):
    np.testing.assert_array_equal(fr.read(saved(content), outputs="y", missing=-999).y, expected)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        ("t,u,y\n", {}, "no numbers"),
        (CLEAN, {"inputs": "uu"}, "run.csv.*no column called 'uu'.*Did you mean 'u'"),
        (CLEAN, {"inputs": 3}, "positions run from 0 to 2"),
        (CLEAN, {"inputs": 1.5}, "not by 1.5"),
        (CLEAN, {"inputs": "y"}, "chosen twice"),
        (CLEAN, {"dt": 1}, "either time or dt"),
        (CLEAN, {"sheet": 0}, "not a workbook"),
        (CLEAN, {"decimal": ";"}, "decimal must be"),
        (CLEAN, {"encoding": "klingon"}, "klingon"),
        ("t,u,u\n" + BODY, {}, "could be any of"),
        (european(CLEAN, ","), {}, "neither a sample nor a name"),
        (CLEAN.replace("-2.25", "-2,25"), {}, "line 3.*4 cell"),
        (CLEAN.replace("-2.25", "-2,25").replace("\n", ",\n"), {}, "line 3.*5 cell"),
        (CLEAN.replace("-2.25,", ""), {}, "line 3.*2 cell"),
        (CLEAN.replace("-2.25,", "").replace("\n", ",\n"), {}, "line 3.*3 cell"),
        (CLEAN.replace("-2.25", ""), {}, "'u' is empty at line 3.*fill="),
        (CLEAN.replace("\n0.5", "\n"), {}, "'t' is empty at line 3"),
        (CLEAN + BODY, {}, "time goes back.*line 6"),
        (CLEAN + CLEAN, {}, "'t' at line 6"),
        (CLEAN.replace(",", ";").replace("10.5", "10,5").replace("12.125", "12.1"), {}, "one decimal mark"),
        (b"PK\x03\x04 cut short", {}, "damaged"),
        (b"PAR1\x15 cut short", {}, "damaged"),
        (b"MATLAB 5.0\0 cut short", {}, "damaged"),
    ],
)
def test_bad_files_and_choices_are_refused(saved, content, options, message):
    with pytest.raises(fr.FreerunError, match=message):
        fr.read(saved(content), **{"inputs": "u", "outputs": "y", "time": "t", **options})


def test_absent_and_oversized_files_are_refused(tmp_path):
    with pytest.raises(fr.FreerunError, match="absent.csv.*No such file"):
        fr.read(tmp_path / "absent.csv", 0)
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(600_000_000)
    with pytest.raises(fr.FreerunError, match="600 MB, and the limit is 500 MB"):
        fr.read(tmp_path / "huge.csv", 0)


@pytest.mark.parametrize("ending", ["Total,5.75,46.625\n", "2,5"])
def test_a_last_line_that_is_no_sample_is_left_out_with_a_warning(saved, ending):
    with pytest.warns(fr.FreerunWarning, match="line 6"):
        assert_is_clean(fr.read(saved(CLEAN + ending), "u", "y", "t"))


def test_a_subtotal_gets_a_warning_even_if_its_label_is_not_read(saved):
    path = saved(CLEAN.replace("\n1,", "\nSubtotal,9,9\n1,"))
    with pytest.warns(fr.FreerunWarning, match="'Subtotal' at line 4.*comment="):
        fr.read(path, "u", "y")
    assert fr.read(path, "u", "y", comment="Subtotal").y.tolist() == Y


@pytest.mark.parametrize(("fill", "expected"), [("zoh", [1, 1, 1, 4]), ("linear", [1, 1, 2, 4])])
def test_missing_inputs_can_be_filled(saved, fill, expected):
    assert fr.read(saved("t,u\n0,\n1,1\n2,NaN\n4,4\n"), "u", time="t", fill=fill).u.tolist() == expected


@pytest.mark.parametrize(
    ("first", "second", "options", "seconds"),
    [
        ("2024-03-01T23:59:59.75", "2024-03-02T00:00:00", {}, 0.25),
        ("2024-03-31T01:30:00+01:00", "2024-03-31T03:30:00+02:00", {}, 3600),
        ("2024-03-01T10:00:00Z", "2024-03-01T10:00:01Z", {}, 1),
        ("2024/03/01", "2024/03/01 00:10", {}, 600),
        ("12.03.2024 23:00:00,5", "13.03.2024 00:00:00,5", {}, 3600),
        ("3/12/2024 11:00:00 PM", "3/13/2024 12:00:00 AM", {}, 3600),
        ("01/02/24 10:00", "01/02/24 10:01", {}, 60),
        ("01-Mar-2024 10:00:00", "02-Mar-2024 10:00:00", {}, 86400),
        ("01/02/2024", "02/02/2024", {"date_format": "dayfirst"}, 86400),
        ("01/02/2024", "02/02/2024", {"date_format": "monthfirst"}, 31 * 86400),
        ("24-03-08", "24-03-09", {"date_format": "yearfirst"}, 86400),
        ("20240301 100000.5", "20240301 100001.0", {"date_format": "%Y%m%d %H%M%S.%f"}, 0.5),
        ("23:59:59", "24:00:01", {}, 2),
        ("00:59.5", "01:00.0", {}, 0.5),
        ("12:30", "12:31", {"date_format": "%M:%S"}, 1),
        ("0", "250", {"time_unit": "ms"}, 0.25),
    ],
)
def test_times_become_seconds(saved, first, second, options, seconds):
    assert fr.read(saved(f"t;y\n{first};1\n{second};2\n"), None, "y", "t", **options).t.tolist() == [0, seconds]


@pytest.mark.parametrize("stamps", ["01/02/2024 02/02/2024", "24-03-08 24-03-09", "12:30 12:31", "2024-03-01 soon"])
def test_doubtful_times_are_refused(saved, stamps):
    with pytest.raises(fr.FreerunError, match="date_format="):
        fr.read(saved("y,t\n1,{}\n2,{}\n".format(*stamps.split())), None, "y", "t")


@pytest.mark.parametrize(
    ("stamps", "message"),
    [("45359.25 45359.5", "time_unit='d'"), ("20240331 20240401", "date_format="), ("23:59:59 00:00:01", "next day")],
)
def test_times_that_may_mean_something_else_get_a_warning(saved, stamps, message):
    with pytest.warns(fr.FreerunWarning, match=message):
        fr.read(saved("y,t\n1,{}\n2,{}\n".format(*stamps.split())), None, "y", "t")


def test_date_and_time_of_day_in_two_columns(saved):
    path = saved("Date Time Level (cm)\n2024-03-01 23:59:00 1\n2024-03-02 00:01:00 2\n")
    assert fr.read(path, None, "Level (cm)", ["Date", "Time"]).dt == 120
    path = saved("d,t,y\n2024-03-01 00:00:00,23:59:00,1\n2024-03-02 00:00:00,00:01:00,2\n")
    assert fr.read(path, None, "y", ["d", "t"]).dt == 120


def test_workbooks(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Cover"])
    sheet = book.create_sheet("run")
    start = datetime.datetime(2024, 3, 1)
    spans = [datetime.timedelta(seconds=t) for t in T]
    for row in [
        ["Rig 2"],
        [],
        ["t", "u", "y", "date", "span"],
        *zip(T, U, Y, [start + span for span in spans], spans, strict=True),
    ]:
        sheet.append(row)
    book.save(path := tmp_path / "run.xlsx")
    for time in ("t", "date", "span"):
        assert_is_clean(fr.read(path, "u", "y", time))

    book.copy_worksheet(sheet)["B5"] = "high"
    book.save(path)
    assert_is_clean(fr.read(path, "u", "y", "t", sheet="run"))
    for choice, message in [(None, "same columns.*sheet="), (2, "'high' at row 5"), ("rum", "Did you mean 'run'")]:
        with pytest.raises(fr.FreerunError, match=message):
            fr.read(path, "u", "y", sheet=choice)


@pytest.mark.parametrize("options", [{"format": "4"}, {"oned_as": "column"}, {"do_compression": True}], ids=str)
def test_matlab_files(tmp_path, options):
    scipy.io.savemat(path := tmp_path / "run.mat", {"t": T, "u": U, "y": Y, "Ts": 0.5, "who": "Ann"}, **options)
    assert_is_clean(fr.read(path, "u", "y", "t"))
    assert_is_clean(fr.read(path, "u", "y", dt="Ts"))
    with pytest.raises(fr.FreerunError, match="differ in length"):
        fr.read(path, "Ts", "y")


def test_matlab_structs_and_matrices(tmp_path):
    scipy.io.savemat(path := tmp_path / "run.mat", {"run": {"t": T, "x": np.c_[U, Y]}, "spare": {"t": T}})
    assert_is_clean(fr.read(path, "x[0]", "run.x[1]", "run.t"))
    assert fr.read(path, "x").inputs == ("run.x[0]", "run.x[1]")
    with pytest.raises(fr.FreerunError, match="could be any of"):
        fr.read(path, "x", time="t")


def test_matlab_7_3(tmp_path):
    with h5py.File(path := tmp_path / "run.mat", "w", userblock_size=512) as file:
        for name, values in {"t": [T], "run/x": [U, Y]}.items():
            file.create_dataset(name, data=values).attrs["MATLAB_class"] = np.bytes_("double")
        handle = file.create_dataset("log", data=np.array([[0xDD000000, 2, 1, 1, 1, 1]], np.uint32))
        handle.attrs["MATLAB_class"] = np.bytes_("table")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\x02IM")
    assert_is_clean(fr.read(path, "x[0]", "x[1]", "t"))
    with pytest.raises(fr.FreerunError, match="tables cannot be read"):
        fr.read(path, "log")


def test_numpy_files(tmp_path):
    path = tmp_path / "run.npy"
    for array in (np.c_[T, U, Y], np.array([T, U, Y], ">f4"), np.rec.fromarrays([T, U, Y])):
        np.save(path, array)
        assert_is_clean(fr.read(path, 1, 2, 0))
    np.savez(tmp_path / "run.npz", t=np.datetime64("2024-03-01", "ms") + 500 * np.arange(4), u=U, y=Y, z=[1j] * 4)
    assert_is_clean(fr.read(tmp_path / "run.npz", "u", "y", "t"))
    with pytest.raises(fr.FreerunError, match="'1j' at sample 0"):
        fr.read(tmp_path / "run.npz", "z")
    np.save(path, np.array([{}, {}]), allow_pickle=True)
    with pytest.raises(fr.FreerunError, match="other than plain data"):
        fr.read(path, 0)


def test_parquet(tmp_path):
    dates = pl.Series(np.datetime64("2024-03-01", "ms") + 500 * np.arange(4)).dt.replace_time_zone("Europe/Paris")
    frame = pl.DataFrame({"t": dates, "u": U, "y": Y, "on": [True, None, False, True]}, strict=False)
    frame.write_parquet(path := tmp_path / "run[1].parquet")
    assert_is_clean(fr.read(path, "u", "y", "t"))
    np.testing.assert_array_equal(fr.read(path, None, "on", missing=-999).y, [1, np.nan, 0, 1])


def test_the_file_libraries_are_imported_on_first_use():
    code = "import sys, freerun._io.reading; assert not {'polars', 'python_calamine', 'h5py'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("name", "inputs", "outputs", "time", "samples", "first_output"),
    [
        ("field/tclab_step_test.csv", "Q1", "T1", "Time", 901, 22.84),
        ("field/tclab_sine_test_5min_period.csv", "Q1", "T1", "Time", 901, 22.2),
        ("field/demo_data.csv", ["Ph", "Ta"], "Ti", 0, 792, 18.1375),
        ("field/multipulse_hppc.xlsx", "Current", "Voltage", "Time", 1194, 4.18647),
        ("field/dryer.dat", 0, 1, None, 1000, 4.7660989),
        ("field/robot_arm.dat", 0, 1, None, 1024, -0.1770363),
        ("field/Hysterese.csv", "Channel A", "Channel B", 0, 7817, 2.039552),
        ("field/water_flow.csv", None, 1, 0, 8309, -0.009688),
        ("cascaded_tanks/dataBenchmark.csv", "uEst", "yEst", None, 1024, 5.205),
        ("cascaded_tanks/dataBenchmark.mat", "uEst", "yEst", None, 1024, 5.205),
        ("bouc_wen/yval_multisine.mat", None, 0, None, 8192, 0.00018991),
        ("silverbox/SNLS80mV.mat", "V1", "V2", None, 131072, 0.0093978),
        ("wh_process_noise/WH_EstimationExample.csv", "u", "y", None, 8192, -0.038448),
        ("wh_process_noise/WH_MultisineFadeOut.csv", 3, 5, None, 8192, 0.02889),
        ("wiener_hammerstein_2009/WienerHammerBenchmark.csv", 0, 1, None, 188000, 0.083432),
    ],
)
def test_measured_files(data_folder, name, inputs, outputs, time, samples, first_output):
    data = fr.read(data_folder / name, inputs, outputs, time)
    assert (len(data), data.y[0]) == (samples, pytest.approx(first_output, rel=1e-4))
    assert np.isfinite(data.y).all()

"""A DataFrame as the trace, and tables with no times."""

import re

import numpy as np
import pandas as pd
import pytest

from cascade.errors import InputError

ROWS = [
    {"time_s": 2.5, "prompt_tokens": 1024, "completion_tokens": 3, "hash_ids": [1, 2], "class": "chat"},
    {"time_s": 0, "prompt_tokens": 1100, "completion_tokens": 4, "hash_ids": [1, 3, 4], "class": "batch"},
    {"time_s": 7.000000001, "prompt_tokens": 20, "completion_tokens": 5, "hash_ids": None, "class": None},
]
FRAME = pd.DataFrame(ROWS, index=["a", "b", "c"])
SPANS = pd.to_timedelta([2_500_000_000, 0, 7_000_000_001])
LENGTHS = ["prompt_tokens", "completion_tokens"]


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.astype(object),
        FRAME.set_index("time_s"),
        FRAME.convert_dtypes(dtype_backend="pyarrow"),
        FRAME.astype({"class": "category", "prompt_tokens": "float32", "completion_tokens": "UInt8"}),
        FRAME.assign(time_s=SPANS),
        FRAME.assign(time_s=pd.Timestamp("2024-03-05") + SPANS),
        FRAME.assign(time_s=pd.Timestamp("2024-03-05", tz="Asia/Tokyo") + SPANS),
        FRAME.assign(hash_ids=[np.array([1, 2], np.uint64), np.array([1, 3, 4], np.uint64), np.nan]),
        FRAME.assign(hash_ids=[("x", 2), ("x", 2**70, 4), ()], prompt_tokens=[1024, "1100", 20.0]),
        FRAME.drop(columns=LENGTHS).assign(usage=FRAME[LENGTHS].to_dict("records"), other=object()),
    ],
)
def test_a_frame_reads_as_its_file_does(load, write, assert_same_requests, frame):
    trace, from_file = load(frame=frame), load(path=write(ROWS))
    assert_same_requests(trace, from_file)
    assert trace.arrival_s.tolist() == [0, 2.5, 7.000000001]
    assert (trace.classes, trace.label) == (("batch", "chat", "default"), "the DataFrame trace")
    assert trace.notes[-1] == "DataFrame: rows were out of time order, and have been sorted"
    assert trace.checksums == load(frame=FRAME).checksums


def test_a_frame_is_cut_and_its_checksum_follows_its_content(load):
    trace = load(frame=FRAME, fraction=0.5, output_scale=0.5)
    assert trace.output_tokens.tolist() == [2, 2]
    assert trace.checksums != load(frame=FRAME.assign(completion_tokens=3)).checksums


def test_a_frame_that_is_marked_synthetic_stays_so(load):
    frame = FRAME.copy()
    frame.attrs["synthetic"] = True
    assert load(frame=frame).label == "the synthetic requests of an earlier run"


@pytest.mark.parametrize(
    ("frame", "keys", "message"),
    [
        (FRAME.assign(prompt_tokens=[9, 2.5, 9]), {}, "DataFrame, row b: prompt_tokens 2.5 is not a whole"),
        (FRAME.assign(time_s=[0, 1, np.nan]), {}, "DataFrame, row c: time_s is missing"),
        (FRAME, {"block_tokens": 16}, "DataFrame, row a: hash_ids has 2 ids"),
        (FRAME.drop(columns="time_s"), {}, "or let load.concurrency or load.rate_rps set a run's times"),
        (FRAME.assign(Class="x"), {}, "DataFrame: the column class appears twice"),
        (FRAME[:0], {}, "DataFrame: there is a header, but no request"),
        (FRAME, {"path": "mine.csv"}, "trace.path cannot be given too"),
        (FRAME, {"length_range": 0.5}, "trace.length_range needs trace=synthetic"),
        (FRAME[LENGTHS], {"needs_times": False, "fraction": 0.5}, "trace.fraction needs a time column"),
    ],
)
def test_errors_name_the_row_or_the_key(load, frame, keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(frame=frame, **keys)


def test_rows_without_times_keep_their_order_if_the_load_sets_the_times(load, write):
    path = write(FRAME[LENGTHS].to_csv(index=False))
    for trace in (load(frame=FRAME[LENGTHS], needs_times=False), load(path=path, needs_times=False)):
        assert (trace.arrival_s.tolist(), trace.input_tokens.tolist()) == ([0] * 3, [1024, 1100, 20])
        assert "no time column was found" in trace.notes[2]
    with pytest.raises(InputError, match="no column for time"):
        load(path=path)
    assert load(frame=FRAME, needs_times=False).input_tokens.tolist() == [1100, 1024, 20]

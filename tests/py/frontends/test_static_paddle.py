"""`hetu.static` gives the values that Paddle gave for the same programs."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close
from hetu import static
from paddle_programs import PROGRAMS, VALUES, results_of


def assert_alike(ours, theirs):
    if isinstance(theirs, dict) and "data" in theirs:
        # Where Paddle gives rank 0, Hetu's reductions give the shape (1,).
        assert (ours["shape"] or [1]) == (theirs["shape"] or [1])
        assert_close(np.float32(ours["data"]), theirs["data"])
    elif isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        assert_alike([ours[key] for key in theirs], list(theirs.values()))
    elif isinstance(theirs, list):
        for one, other in zip(ours, theirs, strict=True):
            assert_alike(one, other)
    else:
        assert ours == theirs


@pytest.mark.parametrize("name", PROGRAMS)
def test_agrees_with_paddle(name, ctx):
    k = SimpleNamespace(
        static=static,
        place=ctx,
        names=static.unique_name.guard,
        ParamAttr=static.ParamAttr,
        assign=np.asarray,
        mean=lambda x: ht.reduce_mean_op(ht.flatten_op(x), 0),
        less=ht.less_op,
        sgd=ht.optim.SGDOptimizer,
        adam=ht.optim.AdamOptimizer,
    )
    theirs = json.loads(VALUES.read_text())[name]
    if name == "auc":
        # The first batch has one class. Paddle's areas are then 0, and ours NaN, as scikit-learn's.
        for area in theirs[0][:6]:
            area["data"] = [np.nan]
    assert_alike(results_of(name, k), theirs)

"""Predictions are plain dicts and lists to code, and tables to Jupyter."""

import json
import pickle

import pytest
from helpers import SAMPLE, analyze
from IPython.core.formatters import DisplayFormatter

SCENARIO = "kernel:<b>|gemm=0.5"


@pytest.fixture(scope="module")
def result():
    return analyze(SAMPLE, what_if=SCENARIO, plan=8)


def html(thing):
    return DisplayFormatter().format(thing)[0].get("text/html")


def test_code_gets_the_summarys_entries(result):
    answers = [result.what_if(SCENARIO), result.plan()]
    expected = [result.summary["what_if"][0], result.summary["plans"]]
    assert answers == expected and json.dumps(answers) == json.dumps(expected)
    assert isinstance(answers[0], dict) and isinstance(answers[1], list)
    assert b"nsys_recipes" not in pickle.dumps(answers)
    assert pickle.loads(pickle.dumps(answers)) == expected


def test_jupyter_gets_a_table(result):
    prediction, plans = result.what_if(SCENARIO), result.plan()
    assert "&lt;b&gt;" in html(prediction) and "<b>" not in html(prediction)
    for thing, rows in ((prediction, 1), (plans, len(plans)), (plans[:1], 1), (plans[0], 1)):
        assert html(thing).count("<tr") == 1 + rows and "Step, ms" in html(thing)
    refused = result.what_if("ep=0.5")
    assert refused["reason"] in html(refused)


def test_an_entry_that_code_has_taken_apart_is_shown_raw(result):
    prediction = result.what_if(SCENARIO)
    del prediction["step_ns"]
    assert html(prediction) is None

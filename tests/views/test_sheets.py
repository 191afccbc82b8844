"""What the tables of real recordings say about their own figures."""

import re

import pytest
from helpers import TRACE, analyze, served, shared

from nsys_recipes.views import sections, sheets
from nsys_recipes.views.elements import Cell, Numeric, Sheet

EXACT = re.compile(r"[\d,]*|unknown|-|\d+\.\d{6}")  # counts, and seconds to the microsecond


def test_every_rounded_number_keeps_its_value_for_sorting(sample):
    shown = [view for each in sections.in_full(sample, TRACE) for view in each.views]
    lacking = {
        heading
        for sheet in shown
        if isinstance(sheet, Sheet)
        for row in sheet.rows
        for heading, cell in zip(sheet.head, row)
        if isinstance(heading, Numeric) and not EXACT.fullmatch(cell) and Cell(cell).value is None
    }
    assert lacking == {"Spread"}  # which is two numbers


@pytest.mark.slow
def test_each_rate_is_a_share_of_the_peak_that_is_stated_for_its_type():
    result = analyze(shared("public/modded-nanogpt"))
    sheet = sheets.operators(result)
    peaks = {
        name: float(peak.replace(",", ""))
        for peak, name in re.findall(r"([\d,]+) for (\w+)", sheet.remark)
    }
    assert peaks == {"bf16": 989, "fp8": 1979}
    rows = [dict(zip(sheet.head, row)) for row in sheet.rows]
    rated = [row for row in rows if row["Of peak"]]
    assert len(rated) > 5
    for row in rated:
        share = 100 * row["TFLOP/s"].value / peaks[row["Type"]]
        assert row["Of peak"].value == pytest.approx(share, abs=0.1)


def test_the_operators_say_how_much_of_compute_they_cover():
    result, _ = served("named_kineto")
    kernels = result.query(
        "SELECT operator IS NOT NULL AS has_one, sum(end_ns - start_ns) AS ns FROM events "
        "JOIN (SELECT rank, step FROM steps WHERE steady) USING (rank, step) "
        "WHERE kind = 'kernel' AND class != 'communication' GROUP BY 1"
    ).set_index("has_one")["ns"]
    remark = sheets.operators(result).remark
    covered = float(re.search(r"All rows cover ([\d.]+)%", remark)[1])
    assert covered == pytest.approx(100 * kernels[True] / kernels.sum(), abs=1)
    assert covered < 99 and "no operator for the other kernels" in remark

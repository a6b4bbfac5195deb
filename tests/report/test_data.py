import csv
import io

import pytest
from junitparser import JUnitXml

from support.runs import simulated
from torchmatrix.analysis.verdicts import analyse
from torchmatrix.report.data import comparison_csv
from torchmatrix.report.junit import junit

RUN = simulated({"base": 1, "=1+1": 2, '<b>,"\n\x01': 1}, noise=0, cases=["@SUM(1)"])


def test_the_csv_is_read_back_whole_and_holds_no_formula():
    base, formula, odd = csv.DictReader(io.StringIO(comparison_csv(RUN, analyse(RUN))))
    assert (base["case"], formula["build"], odd["build"]) == ("'@SUM(1)", "'=1+1", '<b>,"\n\x01')
    assert (float(formula["speedup"]), formula["verdict"]) == (pytest.approx(0.5), "slower")


def test_junit_has_a_failure_for_what_trips_the_gate():
    [suite] = JUnitXml.fromstring(junit(RUN, analyse(RUN)).encode())
    assert (suite.tests, suite.failures) == (2, 1)
    assert [(case.classname[:4], case.is_passed) for case in suite] == [
        ("=1+1", False),
        ("<b>,", True),
    ]

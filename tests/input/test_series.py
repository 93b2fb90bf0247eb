"""What paths tell of the order of deliveries."""

import datetime

import pytest

from tftflow.input.series import Place, days_without_files, places_beside


@pytest.mark.parametrize(
    ("own", "other", "place"),
    [
        ("gs://b/orders/2024-03-05/a.csv", "gs://b/orders/2024-03-04/f3c1.csv", Place.EARLIER),
        ("/d/orders-20240305.csv", "/d/orders-20240306.csv", Place.LATER),
        ("/d/2024/03/01/x.csv", "/d/2024/02/29/x.csv", Place.EARLIER),
        ("/2020-01-01/d/2024-03-05.csv", "/2020-01-01/d/2024-03-04.csv", Place.EARLIER),
        ("/d/day9.csv", "/d/day10.csv", Place.LATER),
        ("/d/2024-03-05/new.csv", "/d/2024-03-05/labelled.csv", Place.UNKNOWN),
        ("/to_score/2024-03-05.csv", "/orders/2024-03-04.csv", Place.UNKNOWN),
        ("/v2/orders.csv", "/v1/orders.csv", Place.UNKNOWN),
        ("/d/01.03.2024.csv", "/d/29.02.2024.csv", Place.UNKNOWN),
    ],
)
def test_a_files_place(own, other, place):
    assert places_beside([own], [other]) == {other: place}


def test_a_file_between_two_of_the_inputs_has_no_place():
    assert places_beside(["/d/1.csv", "/d/3.csv"], ["/d/2.csv"]) == {"/d/2.csv": Place.UNKNOWN}


def test_days_without_files_are_those_of_a_daily_series():
    assert days_without_files(f"/d/2024-03-0{day}/a.csv" for day in (1, 2, 4)) == [datetime.date(2024, 3, 3)]
    assert days_without_files(f"/d/2024-0{month}-01.csv" for month in (1, 2, 3)) == []
    assert days_without_files(["/d/orders.csv"]) == []

"""A file gives its own text, or is refused with both readings."""

import json
import random
from collections import Counter

import pytest

from reading_support import read, save
from tftflow.columns.read_spec import Dialect
from tftflow.errors import TftflowError
from tftflow.formats.csv.encoding import detect_encoding

WESTERN = [
    "München Köln Düsseldorf Nürnberg Würzburg Lübeck Gießen Müller Schröder Jürgen Bäcker Straße Größe Käse",
    "Orléans Besançon Nîmes Sète Créteil François Hélène Noël Benoît café crème hôtel fenêtre Chambéry Léa",
    "Málaga Córdoba León Cádiz Logroño España Muñoz García Pérez Martínez José María Peña Ávila Gijón",
    "São Brasília Belém Goiânia Maceió João Conceição Gonçalves Antônio Vitória Ribeirão Niterói Araújo",
    "Forlì Cantù città caffè perché Niccolò Cefalù più università qualità martedì però",
    "Tromsø Bodø Ålesund Bærum Søren Bjørn Århus København Næstved Tønsberg Håkon",
    "Malmö Göteborg Västerås Örebro Umeå Jönköping Åsa Björn Gävle Hämeenlinna Jyväskylä",
    "don\u2019t “good” £5 €20 20°C café Nestlé® \u2013 it\u2019s Beyoncé ½ m² résumé",
]


def table(words, encoding):
    return ("id;city\n" + "".join(f"{number};{word}\n" for number, word in enumerate(words.split()))).encode(encoding)


def cities(result):
    return " ".join(city.decode() for city in result.column("city"))


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1250", "Łódź Poznań"),
        ("cp1250", "Łódź Kraków Gdańsk Poznań"),
        ("cp1250", "Plzeň Příbram Třebíč Děčín"),
        ("cp1251", "Москва Казань"),
        ("cp1252", "España"),
        ("cp1252", "café don\u2019t £5"),
        ("cp1252", "café olé"),
        ("cp1252", "Conceição Größe"),
        ("cp1252", "São 5€ Málaga Besançon"),
        ("cp1252", "£5 m² µg 20°C ½ none other"),
        ("cp1253", "Αθήνα Θεσσαλονίκη"),
        ("cp1254", "İstanbul Muğla Eskişehir Diyarbakır"),
        ("cp932", "東京 大阪 さいたま"),
        ("gb18030", "北京 上海 广州 深圳 成都"),
        *((utf, "Łódź 東京") for utf in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
    ],
)
def test_a_file_gives_its_text(tmp_path, encoding, words):
    assert cities(read(save(tmp_path / "a.csv", table(words, encoding)))) == words


def test_western_files_of_ordinary_size_are_never_misread_and_hardly_ever_refused():
    draw, answers = random.Random(0), Counter()
    for words in WESTERN * 25:
        names = [*draw.sample(words.split(), 10), "Anna", "Peter", "Smith", "Oslo", "red"]
        lines = (f"{row},{draw.choice(names)},{draw.random():.2f},2024-01-{row % 28 + 1}\n" for row in range(200))
        try:
            answers[detect_encoding("a.csv", ["".join(lines).encode("cp1252")], Dialect())] += 1
        except TftflowError:
            answers["refused"] += 1
    assert answers.keys() <= {"cp1252", "refused"} and answers["refused"] <= 4


def test_an_unsure_answer_is_refused_with_both_readings(tmp_path):
    path = save(tmp_path / "a.csv", table("Tromsø Oslo", "cp1252"))
    with pytest.raises(TftflowError, match=r"'Tromsų' if it is cp1257, and 'Tromsø' if it is cp1252.*csv.encoding"):
        read(path)
    assert cities(read(path, csv={"encoding": "cp1252"})) == "Tromsø Oslo"


def test_a_few_accents_beside_a_utf8_file(tmp_path):
    save(tmp_path / "a.csv", "id,x,s,d\n" + "1,1.5,naïve,2024-01-13\n" * 3)
    save(tmp_path / "b.csv", "id,x,s,d\n5,1.5,café olé,2024-01-13\n7,2.5,green tea,2024-01-13\n".encode("cp1252"))
    assert [cell.decode() for cell in read(tmp_path).column("s")] == [*["naïve"] * 3, "café olé", "green tea"]


@pytest.mark.parametrize("settings", [{}, {"encoding": "cp1250"}])
@pytest.mark.parametrize(("encoding", "words"), [("cp1250", "Crčme"), ("utf-8", "Crème"), ("utf-16", "Crème")])
def test_a_fits_page_holds_for_later_files_that_are_not_unicode(tmp_path, settings, encoding, words):
    fitted = read(save(tmp_path / "a.csv", table("Plzeň Příbram Děčín", "cp1250")), csv=settings).source.read_spec
    assert cities(read(save(tmp_path / "b.csv", table(words, encoding)), inherited=fitted)) == words


@pytest.mark.parametrize(("page", "words"), [("cp1250", "Łódź Poznań Wrocław"), ("cp1251", "Москва Казань")])
def test_a_file_that_is_plainly_not_in_a_detected_page_is_refused(tmp_path, page, words):
    fitted = read(save(tmp_path / "a.csv", table(WESTERN[0], "cp1252"))).source.read_spec
    later = save(tmp_path / "b.csv", table(words, page))
    for path, inherited in ((later, fitted), (tmp_path, None)):
        with pytest.raises(TftflowError, match=rf"b\.csv has .* if it is cp1252, and '{words[:4]}.* if it is {page}"):
            read(path, inherited=inherited)


@pytest.mark.parametrize("other", ["Zürich à Genève".encode("cp1252"), b"N\xffrd"])
@pytest.mark.parametrize(("utf8_rows", "other_rows"), [(9, 1), (1, 9)])
def test_a_file_that_is_partly_utf8_is_never_garbled(tmp_path, other, utf8_rows, other_rows):
    path = save(tmp_path / "a.csv", b"id,city\n" + b"1,%s\n" % other * other_rows + "2,Köln\n".encode() * utf8_rows)
    with pytest.raises(TftflowError, match=r"'Köln' if it is utf-8.*input.csv.encoding"):
        read(path)
    result = read(path, csv={"encoding": "utf-8"})
    assert result.column("city") == ["Köln".encode()] * utf8_rows
    assert [row.line for row in result.bad] == list(range(2, 2 + other_rows))
    assert result.bad[0].raw == "1," + other.decode(errors="backslashreplace")


def test_half_a_character_in_a_json_array_is_a_bad_row(tmp_path):
    document = json.dumps([{"city": "Köln"}, {"city": "N\ud83drd"}], ensure_ascii=False)
    result = read(save(tmp_path / "a.json", document.encode("utf-16", "surrogatepass")))
    assert (cities(result), [row.line for row in result.bad]) == ("Köln", [2])

import csv
import io
import json
import pickle
import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mirage_guard import Label, MirageGuardError
from mirage_guard.errors import UsageError
from mirage_guard.evaluation import DataError, Record, four_conditions, read_records, read_rows
from mirage_guard.evaluation.records import group_by_image
from tests.evaluation.toy import COLOURS, card, row, write, write_samples
from training import corpus
from training.swaps import swaps

CSV = (
    "image,question,options,label,domain\n"
    'img/red.png,"Is the café open, or ""closed""?",yes|no,related,shops\n'
    "img/blue.png,What’s 5 € in £?,,unrelated,shops\n"
)
EXPECTED = [
    ("red.png", 'Is the café open, or "closed"?', ("yes", "no"), Label.RELATED, "shops"),
    ("blue.png", "What’s 5 € in £?", None, Label.UNRELATED, "shops"),
]
OBJECTS = [
    {"images": [f"img/{image}"], "question": q, "options": o, "label": label, "domain": domain}
    for image, q, o, label, domain in EXPECTED
]
JSONL = "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in OBJECTS)
SAVED = {
    "clean": CSV.encode(),
    "excel-utf8": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "excel-unicode": CSV.replace(",", "\t").replace("open\t", "open,").encode("utf-16"),
    "semicolons": ("sep=;\n" + CSV.replace(",", ";").replace("open;", "open,")).encode(),
    "old-mac": CSV.replace("\n", "\r").encode(),
    "title-and-empty-rows": ("My pairs,,\n\n" + CSV.replace("shops\n", "shops\n,,,,\n")).encode(),
    "capitals": CSV.replace("image,q", " Image , Q").replace(",related", ",Related ").encode(),
    "domain-respelled": (CSV[:-6] + "SHOPS\n").encode(),
    "code-fence": f"```csv\n{CSV}```\n".encode(),
    "windows-paths": CSV.replace("/", "\\").encode(),
    "decomposed-accents": CSV.replace("é", "e\u0301").replace("5 ", "5\xa0").encode(),
    "pandas": CSV.replace("yes|no", "\"['yes', 'no']\"").replace(",,", ",NaN,").encode(),
    "jsonl": JSONL.encode(),
    "jsonl-powershell": JSONL.replace("\n", "\r\n\r\n").encode("utf-16"),
    "jsonl-comment": ("# my pairs\n" + JSONL).encode(),
    "jsonl-nan": JSONL.replace("null", "NaN").encode(),
    "json-array": json.dumps(OBJECTS, indent=2).encode(),
}


@pytest.mark.parametrize("kind", SAVED)
def test_files_as_people_save_them(folder, kind):
    (folder / "data").write_bytes(SAVED[kind])
    records = read_records(folder / "data", add_blanks=False)
    found = [(Path(*r.images).name, r.question, r.options, r.label, r.domain) for r in records]
    assert found == EXPECTED


@pytest.mark.parametrize(("question", "code_page"), [("Où?", "cp1252"), ("唱抉侈藩?", "gbk")])
def test_an_encoding_is_never_guessed(folder, question, code_page):
    text = f"image,question\nimg/red.png,{question}\n"
    (folder / "data").write_bytes(text.encode())
    assert read_records(folder / "data")[0].question == question
    (folder / "data").write_bytes(text.encode(code_page))
    with pytest.raises(UsageError, match="CSV UTF-8"):
        read_records(folder / "data")


def test_lines_count_from_the_top_of_the_file(folder):
    (folder / "a.csv").write_text('Title\nimage,question\na.png,"Two\nlines?"\n\nb.png,One?\n')
    assert [(r.line, r.question) for r in read_rows(folder / "a.csv")] == [
        (3, "Two\nlines?"),
        (6, "One?"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no rows"),
        (b"picture,prompt\na.png,Why?\n", 'header with "image" and "question"'),
        (b"image,question\nimg/red.png,Red, or not?\n", "line 2: There are more cells"),
        (b'image,question\nimg/red.png,"Red?\nimg/blue.png,Blue?\n', "line 2: A quoted cell"),
        (b"image,question,label\nimg/red.png,A?,related\nimg/red.png,B?,\n", "line 3: The label"),
        (b"image,question,Truth\nimg/red.png,A?,Unrelated\n", 'line 2: The column "truth"'),
        (b"image,question,label\nimg/red.png,A?\n", "line 2: The label is empty"),
        (b'{"image": "img/red.png", "question": "A?", "label": null}', "The label is empty"),
        (b"image,question,label\nimg/red.png,A?,related\0\n", r'label is "related\\u0000"'),
        (b"image,question,label\nimg/red.png,A?,cat\n", 'line 2: The label is "cat"'),
        (b"image,question,label,vote\nimg/red.png,A?,related,7\n", 'line 2: The vote is "7"'),
        (b"image,question\n,A?\n", "line 2: There is no image"),
        (b"image,question\nimg/red.png,\n", 'line 2: There is no "question"'),
        (b'{"image": "img/red.png", "question": "A?"}\n{"image": \n', "line 2: This is not valid"),
        (b'{"image": 3, "question": "A?"}', 'line 1: "image" must be text or a list'),
        ("image,question\na.png,这张图片里的器官是什么?\n".encode("gbk"), "not UTF-8"),
    ],
)
def test_a_bad_file_names_the_cause(folder, content, message):
    (folder / "data").write_bytes(content)
    with pytest.raises(MirageGuardError, match=message):
        read_records(folder / "data")


def test_every_unusable_image_is_named_by_line(folder):
    (folder / "img/blue.png").write_bytes((folder / "img/blue.png").read_bytes()[:200])
    with pytest.raises(DataError) as caught:
        read_records(write(folder / "a.jsonl", [row("red"), row("pink"), row("blue")]))
    assert pickle.loads(pickle.dumps(caught.value)).problems == [
        (2, "The image file does not exist."),
        (3, "The PNG image is damaged or cut short."),
    ]


def test_samples_make_the_four_conditions(folder):
    records = read_records(write_samples(folder))
    assert Counter((r.condition, r.label) for r in records) == {
        ("related", Label.RELATED): 4,
        ("in_domain", Label.UNRELATED): 4,
        ("out_of_domain", Label.UNRELATED): 4,
        ("blank", Label.BLANK): 4,
    }
    for record in records:
        if record.label is Label.UNRELATED:
            colour = Path(*record.images).stem
            assert colour not in record.question
            assert (COLOURS[colour] == record.domain) == (record.condition == "in_domain")
    assert pickle.loads(pickle.dumps(records)) == records == read_records(folder / "samples.jsonl")


def test_a_blank_is_black_small_and_of_the_same_size():
    samples = [Record((card("red", (3000, 2000)),), "Red?", vote="related", answer="yes")]
    blank = four_conditions(samples)[-1]
    image = Image.open(io.BytesIO(blank.images[0]))
    assert (image.size, image.getbbox(), blank.vote, blank.answer) == ((3000, 2000), *[None] * 3)
    assert len(blank.images[0]) < 2000


def test_a_copy_of_the_image_is_no_swap(folder):
    shutil.copy(folder / "img/red.png", folder / "img/copy.png")
    path = write(folder / "a.jsonl", [row("red"), row("copy"), row("blue")])
    for seed in range(10):
        swap = read_records(path, seed=seed)[1]
        assert (swap.condition, Path(*swap.images).stem) == ("in_domain", "blue")


def test_an_image_known_to_fit_the_question_is_no_swap(folder, caplog):
    records = read_records(write(folder / "a.jsonl", [row(c, "nice") for c in COLOURS]))
    assert {record.label for record in records} == {Label.RELATED, Label.BLANK}
    assert "4 swaps can't be made" in caplog.text


def test_pairs_get_blanks_only_if_they_have_none(folder):
    pairs = [row("red", label="related"), row("red", "blue", label="unrelated")]
    for rows in (pairs, [*pairs, {"question": "Why?", "label": "blank"}]):
        assert [r.label for r in read_records(write(folder / "a.jsonl", rows))] == list(Label)


def test_a_split_is_chosen_before_swapping(folder):
    path = write(folder / "a.jsonl", [row(c, split=d) for c, d in COLOURS.items()])
    images = {Path(*r.images).stem for r in read_records(path, split="warm", add_blanks=False)}
    assert images == {"red", "orange"}
    with pytest.raises(MirageGuardError, match="Its splits: cold, warm"):
        read_records(path, split="test")


def test_records_are_grouped_by_their_images():
    records = [Record(images, "q") for images in (["a"], ["b"], ["a", "b"], ["a"])]
    assert group_by_image(records) == [[0, 3], [1], [2]]


def test_training_never_calls_an_image_unrelated_to_a_question_asked_of_it(tmp_path, monkeypatch):
    (tmp_path / "votes.csv").write_text(
        "sample,images,vote\nslake0,slake1,unrelated\nslake0,slake3,unrelated\n"
    )
    monkeypatch.setattr(corpus, "_VOTES", tmp_path / "votes.csv")
    questions = ["Is it a CT?", "is it a CT?", "Is it a CT?", "Which organ?"]
    samples = [
        Record(f"{domain}{number}.png", question, domain=domain, id=f"{domain}{number}")
        for domain in ("slake", "daquar")
        for number, question in enumerate(questions)
    ]
    negatives = corpus.voted_records(samples, random.Random(0)) + swaps(samples, random.Random(0))

    assert len(negatives) >= 1 + len(samples)
    assert all(("CT" in swap.question) == ("3" in swap.images[0]) for swap in negatives)


def test_training_swaps_within_a_domain_only_what_names_something_the_image_lacks():
    things = [f"{a}{b}xx {b}{a}yy" for a in "abcd" for b in "efgh"]
    questions = [
        *(f"Where is the {thing}?" for thing in things),
        "Where is the sofa?",
        "What is this?",
    ]
    samples = [Record(f"{n}.png", q, domain="daquar") for n, q in enumerate(questions)]
    samples.append(Record("scan.png", "Is it a CT?", domain="slake"))
    conditions = {question: set() for question in questions}
    for swap in swaps(samples, random.Random(0))[:-1]:
        conditions[swap.question].add(swap.condition)

    assert "in_domain" in conditions[questions[0]]
    assert conditions["Where is the sofa?"] == {"out_of_domain"}
    assert conditions["What is this?"] == set()


def test_a_list_that_pandas_wrote_from_an_array_keeps_its_items(folder):
    """A list column that was read from Parquet holds arrays, which print without commas."""
    options = ("it's open", 'the "closed" sign, in red', "a long option " * 5 + "wraps", "5' 11\"")
    images = np.array(["img/red.png", "img/blue.png"], object)
    with (folder / "a.csv").open("w", newline="") as file:
        rows = [("images", "question", "options"), (images, "Which?", np.array(options, object))]
        csv.writer(file).writerows(rows)
    (record,) = read_rows(folder / "a.csv")
    assert record.options == options
    assert [Path(image).name for image in record.images] == ["red.png", "blue.png"]

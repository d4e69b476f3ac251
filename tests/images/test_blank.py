import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

from mirage_guard.detector.blank import measure_blankness
from tests.images.samples import from_levels, is_blank, saved, scene, written

A4 = (1240, 1754)
Resampling = Image.Resampling


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def scanned(page, rng, *, edge=None, specks=0):
    """A page at 150 dpi with uneven light and grain, and perhaps dark edges and dust."""
    width, height = page.size
    light = np.linspace(0.95, 0.9, width) * np.linspace(1, 0.98, height)[:, None]
    scan = from_levels(np.asarray(page) * light + rng.normal(0, 3, (height, width)))
    draw = ImageDraw.Draw(scan)
    if edge == "frame":
        draw.rectangle((0, 0, width, height), outline=20, width=30)
    if edge == "skewed":
        draw.polygon([(0, 0), (35, 0), (0, height)], fill=20)
    for x, y in rng.random((specks, 2)) * page.size:
        draw.ellipse((x, y, x + 2, y + 2), fill=70)
    return saved(scan, "JPEG", quality=85)


@pytest.mark.parametrize("colour", ["black", "white", "gray", "teal"])
@pytest.mark.parametrize("size", [(1, 1), (3, 2), (640, 480), (5000, 3), (40, 9000)])
def test_flat(colour, size):
    assert is_blank(Image.new("RGB", size, colour))


@pytest.mark.parametrize("size", [(640, 480), (2, 3000), (1920, 1080)])
def test_gradient(size):
    assert is_blank(Image.linear_gradient("L").resize(size))


@pytest.mark.parametrize("shape", [(32, 32), (224, 224, 3), (480, 640, 3), (100, 1500)])
def test_noise(shape, rng):
    for values in (
        rng.integers(0, 256, shape),
        rng.normal(128, 40, shape),
        rng.choice([0, 255], shape),
        rng.choice([0, 128, 255], shape, p=[0.15, 0.7, 0.15]),
    ):
        assert is_blank(from_levels(values))
        assert is_blank(saved(from_levels(values), "JPEG", quality=60))


@pytest.mark.parametrize("method", [Resampling.NEAREST, Resampling.BILINEAR, Resampling.BICUBIC])
@pytest.mark.parametrize(("side", "factor"), [(128, 4), (224, 4), (224, 8), (600, 2), (1024, 4)])
def test_enlarged_noise(side, factor, method, rng):
    noise = from_levels(rng.integers(0, 256, (side // factor, side // factor, 3)))
    assert is_blank(noise.resize((side, side), method))


@pytest.mark.parametrize("strength", [2, 5, 15])
def test_lens_cap(strength, rng):
    assert is_blank(saved(from_levels(rng.normal(8, strength, (960, 1280, 3))), "JPEG"))


@pytest.mark.parametrize("edge", [None, "frame", "skewed"])
@pytest.mark.parametrize("specks", [0, 8])
def test_an_empty_scan_is_blank_until_it_has_a_page_number(edge, specks, rng):
    assert is_blank(scanned(Image.new("L", A4, 255), rng, edge=edge, specks=specks))
    numbered = written(A4, text="1", at=(620, 1690), points=19)
    assert not is_blank(scanned(numbered, rng, edge=edge, specks=specks))


def test_show_through_is_blank_but_pencil_is_not(rng):
    lines = {"text": "Milk and eggs and bread\n" * 20, "at": (150, 150)}
    back = written(A4, ink=240, **lines).filter(ImageFilter.GaussianBlur(4))
    assert is_blank(scanned(back, rng))
    assert not is_blank(scanned(written(A4, ink=220, **lines), rng))


@pytest.mark.parametrize("size", [(512, 512), (4000, 3000), (720, 16000), (5000, 40)])
@pytest.mark.parametrize(("paper", "ink"), [(255, 0), (255, 200), (20, 60)])
def test_the_least_mark_is_content(size, paper, ink):
    width, height = size
    assert not is_blank(written(size, paper=paper, ink=ink, text="Hello", at=(0, 0), points=12))
    for box in ((90, 20, 96, 26), (width // 4, height // 2, width // 2, height // 2 + 1)):
        image = Image.new("L", size, paper)
        image.paste(ink, box)
        assert not is_blank(image)


def test_two_colours_of_one_grey():
    note = written(paper=(0, 130, 0), ink=(255, 0, 0))
    assert np.ptp(note.convert("L")) <= 1
    assert not is_blank(note)


def test_pictures_that_are_dark_tiny_or_noisy(rng):
    levels = np.asarray(scene((480, 320)))
    assert not is_blank(from_levels(levels * 0.08))
    assert not is_blank(from_levels(levels + rng.normal(0, 150, levels.shape)))
    for size in ((2, 2), (8, 8), (16, 16), (48, 48)):
        assert not is_blank(scene(size))


def test_a_word_in_noise(rng):
    word = np.asarray(written((512, 512), paper=180, ink=20, text="STOP", points=20))
    assert not is_blank(from_levels(word + rng.normal(0, 40, word.shape)))


def test_a_coloured_shape_in_grey_noise(rng):
    levels = rng.normal(128, 40, (400, 400, 1)).repeat(3, axis=2)
    levels[100:160, 200:260] += (30, -30, 0)
    assert not is_blank(from_levels(levels))


@pytest.mark.parametrize(("modules", "pixels"), [(21, 10), (57, 4), (177, 2)])
def test_a_barcode_without_a_margin(modules, pixels, rng):
    code = rng.choice([0, 255], (modules, modules))
    assert not is_blank(from_levels(np.kron(code, np.ones((pixels, pixels)))))


@pytest.mark.parametrize("step", [2, 5, 40])
def test_regular_patterns(step):
    rows, columns = np.indices((400, 400)) // step
    assert not is_blank(from_levels((rows + columns) % 2 * 255))
    assert not is_blank(from_levels(columns % 2 * 255))


@pytest.mark.parametrize(("count", "size"), [(300, 1), (3000, 3), (6000, 12)])
def test_stars_and_pebbles(count, size, rng):
    image = Image.new("L", (640, 480))
    for x, y, shade in rng.random((count, 3)) * (650, 490, 180) + (-10, -10, 75):
        ImageDraw.Draw(image).ellipse((x, y, x + size, y + size), fill=int(shade))
    assert not is_blank(image)


def test_the_papers_statistics(rng):
    flat = measure_blankness(Image.new("RGB", (256, 256), "gray"))
    noise = measure_blankness(from_levels(rng.normal(128, 20, (256, 256))))
    text = measure_blankness(written())
    assert (flat.grey_std, flat.patch_variance_cv) == (0, 0)
    assert noise.grey_std == pytest.approx(20, abs=0.3)
    assert noise.spectral_flatness == pytest.approx(np.exp(-np.euler_gamma), abs=0.04)
    assert noise.patch_variance_cv < 0.1 < 1 < text.patch_variance_cv
    assert text.spectral_flatness < 0.3


@pytest.mark.parametrize("turn", [0, 90, 180])
@pytest.mark.parametrize(("bar", "ink"), [(30, 255), (0, 140), (200, 40), ((0, 90, 200), "white")])
@pytest.mark.parametrize("text", ["Error 502: payment failed", "12:45"])
def test_a_bar_with_something_on_it_is_no_scanners_edge(text, bar, ink, turn, rng):
    screen = Image.new("RGB", (1280, 800), "white")
    screen.paste(written((1280, 32), paper=bar, ink=ink, text=text, at=(8, 6), points=16))
    screen = screen.rotate(turn, expand=True)
    assert not is_blank(screen)
    assert not is_blank(
        from_levels(0.9 * np.asarray(screen) + rng.normal(0, 3, (*screen.size[::-1], 1)))
    )


def test_a_bare_taskbar_is_no_scanners_edge():
    screen = Image.new("RGB", (1920, 1080), "white")
    screen.paste((32, 32, 32), (0, 1040, 1920, 1080))
    assert not is_blank(screen)


def test_a_fax_with_a_black_border_is_blank():
    page = Image.new("1", A4, 1)
    ImageDraw.Draw(page).rectangle((0, 0, *A4), outline=0, width=30)
    assert is_blank(page)

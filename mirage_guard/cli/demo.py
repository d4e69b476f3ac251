"""`mirage-guard demo`."""

from PIL import Image, ImageDraw, ImageFont

from mirage_guard.cli import options as opt
from mirage_guard.cli.backends import local_model
from mirage_guard.cli.output import say, summary
from mirage_guard.detector.detector import Detector
from mirage_guard.encoders.presets import SECOND_LOOK
from mirage_guard.images import open_images
from mirage_guard.providers.adapter import Call
from mirage_guard.vlm import GuardedVLM

MODEL = SECOND_LOOK.source  # one download serves both
QUESTION = "What is the total amount on this invoice?"

_SIZE = (512, 512)
_FEW_TOKENS = {"max_new_tokens": 24, "do_sample": False}


def demo(device: opt.Device = None) -> None:
    """See a small local model make up answers, and the guard stop it.

    Needs no key and no GPU. The first run downloads the models, 3 GB in all.
    """
    say(f'Asking {MODEL}: "{QUESTION}"')
    model = local_model(MODEL, device, do_image_splitting=False)
    # The model is too small to answer a probe.
    vlm = GuardedVLM(model, detector=Detector(device=device), self_assessment="never")
    scenes = {
        "An invoice": invoice(),
        "A landscape": landscape(),
        "A black image": Image.new("RGB", _SIZE),
    }
    for name, image in scenes.items():
        files = open_images(image)[0].export(vlm.adapter.limits)
        bare = vlm.adapter.complete(Call(tuple(files), QUESTION, args=_FEW_TOKENS)).text
        guarded = vlm.ask(image, QUESTION, options=None, **_FEW_TOKENS)
        say(f"\n{name}")
        say(f"  bare model: {' '.join(bare.split())}")
        say(f"  guarded:    {' '.join(guarded.split())}")
        say(f"              {summary(guarded.verdict)}")


def invoice() -> Image.Image:
    image = Image.new("RGB", _SIZE, "white")
    draw = ImageDraw.Draw(image)

    def row(top: int, left: str, right: str, size: int = 22) -> None:
        font = ImageFont.load_default(size)
        draw.text((40, top), left, "black", font)
        draw.text((472, top), right, "black", font, anchor="ra")

    row(30, "INVOICE", "", 48)
    row(100, "Invoice no. 2041", "Due in 30 days", 18)
    row(170, "Description", "Amount")
    row(220, "Desk lamp", "$48.00")
    row(260, "Office chair", "$189.00")
    row(300, "Delivery", "$15.50")
    row(370, "Total", "$252.50", 32)
    for top in (204, 350):
        draw.line((40, top, 472, top), "black", 2)
    return image


def landscape() -> Image.Image:
    image = Image.new("RGB", _SIZE, "skyblue")
    draw = ImageDraw.Draw(image)
    draw.ellipse((390, 40, 470, 120), "gold")
    for x, y in ((150, 130), (350, 190)):
        draw.polygon([(x - 210, 370), (x, y), (x + 210, 370)], "slategray")
        draw.polygon([(x - 44, y + 50), (x, y), (x + 44, y + 50)], "white")
    draw.rectangle((0, 360, 512, 512), "yellowgreen")
    draw.ellipse((190, 400, 490, 490), "steelblue")
    for x, y in ((50, 440), (120, 480)):
        draw.rectangle((x - 6, y - 20, x + 6, y + 10), "saddlebrown")
        draw.polygon([(x - 36, y - 20), (x, y - 130), (x + 36, y - 20)], "darkgreen")
    return image

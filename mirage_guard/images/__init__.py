"""Images in, as a person would see them; images out, as a provider can take them."""

from mirage_guard.images.export import ImageFile, ProviderLimits
from mirage_guard.images.picture import Picture, export_all
from mirage_guard.images.sources import (
    ImageInput,
    ImageSource,
    Loaded,
    as_sources,
    load_images,
    open_images,
    open_url,
)
from mirage_guard.images.unusable import Unseen, UnusableImage

__all__ = [
    "ImageFile",
    "ImageInput",
    "ImageSource",
    "Loaded",
    "Picture",
    "ProviderLimits",
    "Unseen",
    "UnusableImage",
    "as_sources",
    "export_all",
    "load_images",
    "open_images",
    "open_url",
]

"""What a deploy changed. It holds names, versions and images, and no other value. Part of the stored format."""

from dataclasses import dataclass

from guardian.model.ids import ObjectId

Images = tuple[tuple[str, str], ...]  # the name and the image of each container


@dataclass(frozen=True, slots=True)
class Chart:
    name: str = ""
    version: str = ""
    app_version: str = ""


@dataclass(frozen=True, slots=True)
class ImageChange:
    object: ObjectId
    container: str
    before: str | None  # None for a new container
    after: str | None  # None for a container that was removed


@dataclass(frozen=True, slots=True)
class Changes:
    """How a revision differs from the one that was deployed before it. Each list is cut short, but no count is."""

    chart: Chart
    from_chart: Chart | None = None  # None for an install
    from_revision: int | None = None
    images: tuple[ImageChange, ...] = ()
    image_count: int = 0
    images_known: bool = True  # False if some workload's images could not be told, before or after
    added: tuple[ObjectId, ...] = ()
    added_count: int = 0
    deleted: tuple[ObjectId, ...] = ()
    deleted_count: int = 0
    kept: tuple[ObjectId, ...] = ()  # They left the manifest, and were not seen to go.
    kept_count: int = 0

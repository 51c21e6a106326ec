"""The figure of one sample next to its filter maps."""

from retinatex.extraction.previews import FilterPreview
from retinatex.report.plots.layout import Chart, create_panels

_PANEL_SIZE = (1.8, 1.9)  # inches


def plot_filter_maps(preview: FilterPreview, sample_name: str) -> Chart:
    """Plot the input image and each filter map in its own panel."""
    image_count = len(preview.images)
    # Five columns where that saves a row.
    column_count = 5 if image_count > 8 or image_count == 5 else 4
    figure, panels = create_panels(list(preview.images), column_count, _PANEL_SIZE)
    figure.set_size_inches(figure.get_size_inches() - 0.4)  # the panels have no axis labels
    for panel, image in zip(panels, preview.images.values(), strict=True):
        panel.imshow(image, "gray", vmin=0, vmax=255, interpolation="none")
        panel.set_axis_off()
    subject = f"The centre of {sample_name}" if preview.is_cropped else sample_name
    caption = (
        f"{subject} and its filter maps under the recipe {preview.recipe_name}."
        " The contrast of each map is stretched."
    )
    return Chart("filter-maps", figure, caption)

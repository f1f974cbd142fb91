"""A dataset as a self-contained piece of HTML, for a notebook or a page of its own."""

import base64
import io
from html import escape
from typing import Any

import numpy as np

from mdsformat.encodings.images import is_image
from mdsformat.encodings.registry import is_portable
from mdsformat.format.quantities import counted, format_bytes
from mdsformat.reading.reader import Reader
from mdsformat.reading.summary import printable, shorten

_STYLE = """
.mds{font:14px/1.45 system-ui,sans-serif;max-width:1200px}
.mds h2{margin:0 0 4px;overflow-wrap:anywhere}.mds h3{margin:22px 0 6px}.mds small{opacity:.7;font-weight:400}
.mds .rows{overflow-x:auto}.mds table{border-collapse:collapse}
.mds td,.mds th{border-bottom:1px solid #8884;padding:6px 10px;text-align:left;vertical-align:top}
.mds td{white-space:pre-wrap;overflow-wrap:break-word;max-width:34em}.mds img{margin:0 4px 4px 0}
.mds svg{max-width:100%}.mds svg text{fill:currentColor;font-size:12px}.mds rect{fill:#3b7dd8}
"""
PAGE_START = '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="generator" content="mdsformat">'
_PLOTTED_SHARDS = 4
_BARS = 40


def _image(image: Any) -> str:
    small, out = image.convert("RGBA"), io.BytesIO()
    small.thumbnail((160, 160))
    small.save(out, "PNG")
    size = f"{image.width} x {image.height}"
    return f'<img alt="{size}" title="{size}" src="data:image/png;base64,{base64.b64encode(out.getvalue()).decode()}">'


def _cell(value: Any) -> str:
    if is_image(value):
        return _image(value)
    if isinstance(value, list) and value and all(map(is_image, value)):
        return "".join(map(_image, value[:8])) + (f" and {len(value) - 8} more" if len(value) > 8 else "")
    if isinstance(value, str):
        return escape("\n".join(map(printable, value[:400].split("\n")))) + "…" * (len(value) > 400)
    return escape(shorten(value, 400))


def _plot(reader: Reader) -> str:
    filled = np.flatnonzero(reader.catalog.samples)
    shards = np.unique(filled[np.linspace(0, len(filled) - 1, _PLOTTED_SHARDS).astype(int)])
    sizes = np.concatenate([reader.sample_sizes(shard) for shard in shards.tolist()])
    low, high = int(sizes.min()), int(sizes.max())
    counts, edges = np.histogram(sizes, min(_BARS, high - low + 1), (low, high + 1))
    width = 640 / len(counts)
    bars = "".join(
        f'<rect x="{i * width:.1f}" y="{120 - (height := max(118 * count / counts.max(), 1)):.1f}" '
        f'width="{width - 1:.1f}" height="{height:.1f}"><title>{count:,} from {format_bytes(edge)}</title></rect>'
        for i, (count, edge) in enumerate(zip(counts, edges))
        if count
    )
    return (
        f"<h3>Sample sizes <small>{len(sizes):,} from {len(shards)} of {counted(len(reader.catalog), 'shard')}, "
        f'median {format_bytes(float(np.median(sizes)))}</small></h3><svg width="640" viewBox="0 0 640 138" '
        f'role="img" aria-label="Histogram of sample sizes">{bars}<text y="135">{format_bytes(low)}</text>'
        f'<text x="640" y="135" text-anchor="end">{format_bytes(high)}</text></svg>'
    )


def render_html(reader: Reader, title: str, ids: Any = range(5)) -> str:
    catalog, columns = reader.catalog, reader.catalog.columns
    head = "".join(
        f"<th>{escape(printable(name))}<br><small>{escape(printable(encoding))}"
        f"{'' if is_portable(encoding) else ' (not portable)'}</small></th>"
        for name, encoding in columns.items()
    )
    samples = {int(number): reader.get(int(number)) for number in ids if number < catalog.num_samples}
    rows = "".join(
        f"<tr><th>{number}</th>{''.join(f'<td>{_cell(s[name]) if name in s else str()}</td>' for name in columns)}</tr>"
        for number, s in samples.items()
    )
    return (
        f'<div class="mds"><style>{_STYLE}</style><h2>{escape(printable(title))}</h2>'
        f"{counted(catalog.num_samples, 'sample')} in {counted(len(catalog), 'shard')}, "
        f"{format_bytes(int(catalog.raw_bytes.sum()))} uncompressed"
        f"{_plot(reader) if catalog.num_samples else ''}<h3>Samples</h3>"
        f'<div class="rows"><table><tr><th>id</th>{head}</tr>{rows}</table></div></div>'
    )


def render_page(reader: Reader, title: str, ids: Any) -> str:
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    return (
        f'{PAGE_START}<meta name="viewport" content="width=device-width"><meta name="color-scheme" '
        f'content="light dark"><meta http-equiv="Content-Security-Policy" content="{policy}">'
        f'<title>{escape(printable(title))}</title><body style="margin:24px">{render_html(reader, title, ids)}'
    )

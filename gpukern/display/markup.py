"""The few pieces of HTML from which every display is put together."""

from __future__ import annotations

import html
from collections.abc import Collection, Iterable, Sequence

RULE = "1px solid #8885"
FAINT = "opacity:.65"


class Html(str):
    """Text that is markup already. Any other is escaped on its way into an element."""

    __slots__ = ()


def element(tag: str, *children: object, style: str = "", title: str = "") -> Html:
    attributes = {"style": style, "title": title}
    opening = "".join(f' {name}="{html.escape(x)}"' for name, x in attributes.items() if x)
    inner = "".join(x if isinstance(x, Html) else html.escape(str(x)) for x in children)
    return Html(f"<{tag}{opening}>{inner}</{tag}>")


def table(
    header: Sequence[object], rows: Iterable[Sequence[object]], numeric: Collection[int] = ()
) -> Html:
    """The columns whose numbers are in `numeric` are aligned to the right."""

    def row(tag: str, cells: Sequence[object]) -> Html:
        sides = ("right" if number in numeric else "left" for number in range(len(cells)))
        styles = (f"text-align:{side};padding:.25em .7em;white-space:nowrap" for side in sides)
        return element(
            "tr", *(element(tag, x, style=s) for x, s in zip(cells, styles, strict=True))
        )

    head = element("thead", row("th", header), style=f"border-bottom:{RULE}")
    body = element("tbody", *(row("td", cells) for cells in rows))
    return element("table", head, body, style="border-collapse:collapse;margin:.3em 0")


def caption(subject: str, *facts: str) -> Html:
    rest = element("span", "".join(f" · {fact}" for fact in facts), style=FAINT)
    return element("div", element("b", subject), rest, style="margin:.3em 0")


def format_bytes(count: float) -> str:
    unit = next((n for n in (3, 2, 1) if count >= 1024**n), 0)
    return f"{count / 1024**unit:.4g} {('B', 'KiB', 'MiB', 'GiB')[unit]}"

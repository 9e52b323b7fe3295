"""Draws the comparison as an SVG."""

SERIES = (("Plain Scrapy", "#8c959f"), ("CONCURRENT_ITEMS=1", "#c3cad1"), ("crawlproj", "#0969da"))
LEFT, WIDTH, ROW = 170, 470, 22


def bars(groups: dict[str, tuple[float, ...]], countries: int) -> str:
    scale, y = WIDTH / max(map(max, groups.values())), 28
    shapes = [_text(16, y, f"Seconds for {countries:,} countries (shorter is better)", 15, "bold")]
    for title, values in groups.items():
        y += 32
        shapes.append(_text(16, y, title, 13, "bold"))
        for (name, colour), value in zip(SERIES, values, strict=True):
            y += ROW
            bar = f'x="{LEFT}" y="{y - 13}" width="{value * scale:.0f}" height="17" fill="{colour}"'
            label = _text(LEFT + value * scale + 6, y, f"{value:.1f}")
            shapes += [_text(16, y, name), f"<rect {bar}/>", label]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{y + 20}" '
            'font-family="sans-serif" fill="#1f2328">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _text(x: float, y: float, text: str, size: int = 12, weight: str = "normal") -> str:
    return f'<text x="{x:.0f}" y="{y}" font-size="{size}" font-weight="{weight}">{text}</text>'

"""The loss curves of a training run, as SVG."""

import numpy as np

_WIDTH_PX = 720
_HEIGHT_PX = 360
_MARGIN_PX = 48
_MAX_POINTS = 200
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7")


def render_loss_plot(log: list[dict[str, float]]) -> str:
    """Draw one line for each loss term in `log`, averaged over bins of consecutive steps."""
    term_names = [name for name in log[0] if name != "step"]
    table = np.array([[row[name] for name in ("step", *term_names)] for row in log])
    bin_means = np.array([rows.mean(0) for rows in np.array_split(table, min(len(table), _MAX_POINTS))])
    last_step = log[-1]["step"]
    max_loss = max(bin_means[:, 1:].max(), 1e-9)
    elements = [
        f'<path d="M0 0V{_HEIGHT_PX}H{_WIDTH_PX}" fill="none" stroke="#555"/>',
        f'<g text-anchor="end"><text x="-6" y="4">{max_loss:.3g}</text><text x="-6" y="{_HEIGHT_PX}">0</text>',
        f'<text x="{_WIDTH_PX}" y="{_HEIGHT_PX + 20}">step {last_step:,}</text></g>',
    ]
    for column, (name, colour) in enumerate(zip(term_names, _COLOURS, strict=False), start=1):
        points = " ".join(
            f"{step / last_step * _WIDTH_PX:.1f},{(1 - loss / max_loss) * _HEIGHT_PX:.1f}"
            for step, loss in bin_means[:, [0, column]]
        )
        elements.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        elements.append(f'<text x="{_WIDTH_PX}" y="{18 * column}" text-anchor="end" fill="{colour}">{name}</text>')
    view_box = f"{-_MARGIN_PX} {-_MARGIN_PX} {_WIDTH_PX + 2 * _MARGIN_PX} {_HEIGHT_PX + 2 * _MARGIN_PX}"
    style = "font: 14px sans-serif; background: white"
    return f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{view_box}" style="{style}">{"".join(elements)}</svg>\n'

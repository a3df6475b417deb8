"""`ringlet demo`."""

from ringlet.cli import options


def command(json: options.Json = False) -> None:
    """Quantize, verify and time a small classifier of digits.

    The model and its data come with Ringlet, and no file is written.

    \b
    Example:
      ringlet demo
    """
    from ringlet.demo import demo
    from ringlet.report.demo import demo_lines
    from ringlet.report.terminal import progress, show, show_json

    with progress() as bar:
        result = demo(bar)
    if json:
        show_json(result)
    else:
        show(*demo_lines(result))
    if not result.passes:
        raise SystemExit(1)

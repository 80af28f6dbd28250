"""A flight's report in a few sentences."""

from newsrank.serving.flights.results import ComparedMeasure, FlightReport, Health, click_gains

MAX_FAILED_SHARE = 0.01
SLOW_MILLISECONDS = 50


def verdict_on(report: FlightReport) -> str:
    if not report.sample_ratio.ok:
        return (
            "Don't trust this flight: the arms' sizes don't match their shares. "
            "Look for readers lost from one arm."
        )
    sentences = []
    for arm, clicks in click_gains(report.overall).items():
        sentences.append(_comparison(report, arm, clicks))
    for arm, health in report.health.items():
        sentences += _warnings(arm, health)
    return " ".join(sentences)


def _comparison(report: FlightReport, arm: str, clicks: ComparedMeasure) -> str:
    control = report.arms[0].name
    if clicks.low is None or clicks.high is None:
        return (
            f"It is too early to say how {arm} compares with {control}: "
            "too few readers have clicked."
        )
    gain = (
        f"{clicks.gain:+.1%} clicks per reader (between {clicks.low:+.1%} and {clicks.high:+.1%})"
    )
    if clicks.low > 0:
        return f"{arm} is better than {control}: {gain}."
    if clicks.high < 0:
        return f"{arm} is worse than {control}: {gain}."
    text = f"There is no clear difference between {arm} and {control} yet: {gain}."
    needed = report.traffic.readers_needed[arm]
    if needed and needed > report.readers:
        text += f" Finding a gain of {report.traffic.gain:.0%} would take about {needed:,} readers."
    return text


def _warnings(arm: str, health: Health) -> list[str]:
    warnings = []
    if health.failed and health.failed > MAX_FAILED_SHARE:
        warnings.append(
            f"The model of {arm} failed in {health.failed:.0%} of its answers, "
            "which fell back to trending."
        )
    if health.p99_ms and health.p99_ms > SLOW_MILLISECONDS:
        warnings.append(
            f"{arm} is slow: one answer in a hundred takes over {health.p99_ms:.0f} ms."
        )
    return warnings

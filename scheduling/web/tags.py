"""Filters that every template may use."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from django import template
from django.utils import timezone
from django.utils.html import format_html

from scheduling.algorithms import wording

register = template.Library()
register.filter("request_text", wording.request)
register.filter("words", lambda text: text.split())
register.filter("needs", wording.needs)
register.filter("duration", wording.duration)


@register.filter
def ago(at: datetime) -> str:
    """The page's script keeps it current, and puts the exact local time on hover."""
    text = wording.duration(max(0, (timezone.now() - at).total_seconds()))
    return format_html('<time datetime="{}">{} ago</time>', at.isoformat(), text)


@register.filter
def named(record: NamedTuple) -> Iterable[tuple[str, object]]:
    return record._asdict().items()


@register.filter
def state_badge(state: str) -> str:
    return format_html('<span class="state {0}">{0}</span>', state)


@register.filter
def percent_of(part: float, whole: float) -> str:
    return f"{100 * part / whole if whole else 0:.1f}%"

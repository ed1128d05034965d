"""The pages. A live part refetches its own page, and htmx picks that part out."""

from collections.abc import Iterable
from typing import Any, Final

from django import forms
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, render

from cluster.algorithms.host_classes import ClassType
from cluster.selectors import current_cluster
from fairshare.models import Qos
from fairshare.selectors.standing import current_tree
from people.web.access import user_of
from scheduling.algorithms.jobs.lifecycle import LIVE, Event, allows
from scheduling.models import Job, LoadSample, Policy
from scheduling.selectors import listing
from scheduling.selectors.classes import current_classes
from scheduling.selectors.jobs import (
    jobs_in_full,
    log_of,
    logged_run,
    may_control,
    may_read,
    stored_queue,
    warnings_for,
)
from scheduling.selectors.load import current_load
from scheduling.selectors.overview import gpu_use, standing_of, use_by_model, use_by_partition
from scheduling.selectors.pins import PinRules
from scheduling.web.diagram import diagram

ROWS_PER_PAGE: Final = 30
OWN_JOBS_SHOWN: Final = 8
LOG_TAIL_BYTES: Final = 64 * 1024


class QueueFilter(forms.Form):
    """A value that is not valid counts as not given."""

    view = forms.ChoiceField(choices=[(view, view) for view in listing.VIEWS], required=False)
    q = forms.CharField(max_length=150, required=False)
    partition = forms.CharField(max_length=150, required=False)
    mine = forms.BooleanField(required=False)
    sort = forms.CharField(max_length=20, required=False)


def overview(request: HttpRequest) -> HttpResponse:
    user, load = user_of(request), current_load()
    own = jobs_in_full().filter(user=user, parent=None).order_by("-id")
    shown = list(own.filter(state__in=LIVE)[:OWN_JOBS_SHOWN])
    shown += own.exclude(state__in=LIVE)[: OWN_JOBS_SHOWN - len(shown)]
    context = {
        "nodes": len(load.cluster.nodes),
        "gpus": gpu_use(load, "all", load.cluster.inventory.has_gpu),
        "counts": _counts(),
        "uses": [("model", use_by_model(load)), ("partition", use_by_partition(load))],
        "samples": list(LoadSample.objects.values("at", "gpus_used", "gpus", "waiting")),
        "standing": standing_of(user),
        **_table(shown),
    }
    return render(request, "overview.html", context)


def queue(request: HttpRequest) -> HttpResponse:
    form = QueueFilter(request.GET)
    form.is_valid()
    wanted = form.cleaned_data
    view = wanted.get("view") or "live"
    ids = listing.matching_ids(
        view=view,
        text=wanted.get("q", ""),
        partition=wanted.get("partition", ""),
        user=user_of(request).username if wanted.get("mine") else "",
        sort=wanted.get("sort", ""),
    )
    page = Paginator(ids, ROWS_PER_PAGE).get_page(request.GET.get("page"))
    shown = list(page)
    jobs = jobs_in_full().in_bulk(shown)
    context = {
        "wanted": wanted,
        "view": view,
        "counts": _counts(),
        "partitions": current_cluster().partitions.values(),
        "page": page,
        "sortable": True,
        **_table(jobs[key] for key in shown if key in jobs),
    }
    return render(request, "queue.html", context)


def job(request: HttpRequest, job_id: int) -> HttpResponse:
    user, job = user_of(request), get_object_or_404(jobs_in_full(), pk=job_id)
    controls = may_control(user, job) and not job.slurm_id
    context: dict[str, Any] = {
        "job": job,
        "pin": job.is_live and PinRules(current_tree()).of_job(job),
        "warnings": warnings_for(job),
        "wait": stored_queue().wait_of(job),
        "may_read": may_read(user, job),
        "may_cancel": controls and allows(job.state, Event.CANCEL),
        "may_hold": controls and job.can_be_held,
        "has_run": (run := logged_run(job)),
        "began": job.run if job.kind == Job.Kind.PLAIN else run,
    }
    if job.class_number:
        context["class_name"] = current_classes().name(job.class_type, job.class_number)
    if job.kind != Job.Kind.PLAIN:
        context |= _members(job, request.GET)
    if job.run:
        inventory, distances = current_cluster().inventory, Policy.current().distances
        context["diagram"] = diagram(job.shape.groups, job.placements, inventory, distances)
    if context["may_read"]:
        data, offset = log_of(run, limit=LOG_TAIL_BYTES)
        context |= {"log": data.decode(errors="replace"), "log_is_cut": offset > 0}
    return render(request, "job.html", context)


def submit(request: HttpRequest) -> HttpResponse:
    cluster, tree = current_cluster(), current_tree()
    own = tree.users.get(user_of(request).username, [])
    own = sorted(own, key=lambda key: not tree.entries[key].is_default)
    context = {
        "partitions": sorted(cluster.partitions.values(), key=lambda part: not part.is_default),
        "accounts": list(dict.fromkeys(map(tree.account_of, own))),
        "models": sorted(filter(None, cluster.inventory.models)),
        "qos": Qos.objects.all(),
        "class_types": list(ClassType),
    }
    return render(request, "submit.html", context)


def placements(request: HttpRequest) -> HttpResponse:
    return render(request, "placements.html")


def _members(head: Job, query: QueryDict) -> dict[str, Any]:
    members = jobs_in_full().filter(parent=head).order_by("index")
    if state := query.get("state"):
        members = members.filter(state=state) if state in head.tally else members.none()
    page = Paginator(members, ROWS_PER_PAGE).get_page(query.get("page"))
    return {"page": page, **_table(page)}


def _counts() -> dict[str, int]:
    by_state = listing.counts_by_state()
    return {
        view: sum(by_state.get(state, 0) for state in states)
        for view, states in listing.VIEWS.items()
    }


def _table(jobs: Iterable[Job]) -> dict[str, Any]:
    stored = stored_queue()
    top = stored.queue.factors.sum(axis=1).max(initial=1) if stored.queue else 1
    return {"rows": [(job, stored.wait_of(job)) for job in jobs], "top_priority": top}

"""The API's routes for submitting, listing and controlling jobs."""

from typing import Any, Final

from django.http.response import HttpResponseBase
from django.utils import timezone
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request
from rest_framework.response import Response

from people.web.access import user_of
from people.web.fields import AnyAccept, validated
from scheduling.models import STATES, Job
from scheduling.selectors.jobs import jobs_in_full, logged_run, may_read, stored_queue
from scheduling.selectors.listing import InQueueOrder
from scheduling.selectors.what_if import forecast
from scheduling.services.jobs.control import cancel_job, hold_job, release_job
from scheduling.services.jobs.submission import resubmit_job, submit_job, submit_jobs, try_job
from scheduling.web.job_serializers import (
    ForecastSerializer,
    JobDetailSerializer,
    JobSerializer,
    UsageSampleSerializer,
)
from scheduling.web.logs import LogQuerySerializer, log_response
from scheduling.web.submissions import BatchSerializer, SubmissionSerializer, request_from

FILTERS: Final = {
    **{"state": "state__in", "user": "user__username", "partition": "partition__name"},
    **{"parent": "parent", "index": "index"},
}
KEY: Final = OpenApiParameter(
    "Idempotency-Key", location="header", description="A repeat within a week gets the same job."
)


class JobFilterSerializer(serializers.Serializer):
    state = serializers.MultipleChoiceField(choices=STATES, required=False)
    user = serializers.CharField(required=False)
    partition = serializers.CharField(required=False)
    parent = serializers.IntegerField(required=False, min_value=0, max_value=2**62)  # type: ignore[assignment]
    index = serializers.IntegerField(required=False, min_value=0, max_value=2**31 - 1)
    order = serializers.ChoiceField(["id", "queue"], default="id")


class JobViewSet(viewsets.ReadOnlyModelViewSet):
    queryset = jobs_in_full()
    lookup_value_regex = "[0-9]{1,18}"

    def get_serializer_class(self) -> type[JobSerializer]:
        return JobSerializer if self.action == "list" else JobDetailSerializer

    def get_serializer_context(self) -> dict[str, Any]:
        return {**super().get_serializer_context(), "queue": stored_queue()}

    @extend_schema(parameters=[JobFilterSerializer])
    def list(self, request: Request) -> Response:
        query = validated(JobFilterSerializer, request.query_params)
        filters = {
            FILTERS[name]: query[name]
            for name in FILTERS
            if query.get(name, "") not in ("", set(), [])
        }
        jobs = Job.objects.filter(**{"parent": None, **filters})
        ids: Any = (
            InQueueOrder(jobs) if query["order"] == "queue" else jobs.values_list("id", flat=True)
        )
        page = self.paginate_queryset(ids) or []
        jobs_by_id = jobs_in_full().in_bulk(page)
        serializer = self.get_serializer(
            [jobs_by_id[key] for key in page if key in jobs_by_id], many=True
        )
        return self.get_paginated_response(serializer.data)

    @extend_schema(
        parameters=[KEY],
        request=SubmissionSerializer,
        responses={201: JobDetailSerializer, 200: ForecastSerializer},
    )
    def create(self, request: Request) -> Response:
        submission = validated(SubmissionSerializer, request.data)
        job_request, user, now = request_from(submission), user_of(request), timezone.now()
        context = self.get_serializer_context() | {"warnings": list(job_request.warnings)}
        if submission.get("dry_run"):
            answer = try_job(job_request, user=user, now=now)
            return Response(ForecastSerializer(answer, context=context).data)
        job = submit_job(job_request, user=user, now=now, key=_idempotency_key(request))
        return Response(JobDetailSerializer(job, context=context).data, status.HTTP_201_CREATED)

    @extend_schema(parameters=[KEY], request=BatchSerializer, responses={201: BatchSerializer})
    @action(detail=False, methods=["post"])
    def batch(self, request: Request) -> Response:
        """Submits all of them, or none."""
        job_requests = list(map(request_from, validated(BatchSerializer, request.data)["jobs"]))
        jobs = submit_jobs(
            job_requests, user=user_of(request), now=timezone.now(), key=_idempotency_key(request)
        )
        return Response({"ids": [job.pk for job in jobs]}, status.HTTP_201_CREATED)

    @extend_schema(responses=ForecastSerializer)
    @action(detail=True)
    def explanation(self, request: Request, pk: str) -> Response:
        """Who is in a waiting job's way, and what would help. It plans afresh, so it is slow."""
        job = self.get_object()
        if not (answer := forecast(job, timezone.now())):
            raise serializers.ValidationError({"state": f"Job {job.pk} is not waiting."})
        return Response(ForecastSerializer(answer).data)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, pk: str) -> Response:
        cancel_job(job_id=self.get_object().pk, actor=user_of(request), now=timezone.now())
        return self.retrieve(request)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def hold(self, request: Request, pk: str) -> Response:
        hold_job(job_id=self.get_object().pk, actor=user_of(request), now=timezone.now())
        return self.retrieve(request)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def release(self, request: Request, pk: str) -> Response:
        release_job(job_id=self.get_object().pk, actor=user_of(request), now=timezone.now())
        return self.retrieve(request)

    @extend_schema(request=None, responses={201: JobDetailSerializer})
    @action(detail=True, methods=["post"])
    def resubmit(self, request: Request, pk: str) -> Response:
        job = resubmit_job(self.get_object(), user=user_of(request), now=timezone.now())
        return Response(self.get_serializer(job).data, status.HTTP_201_CREATED)

    @extend_schema(responses=UsageSampleSerializer(many=True))
    @action(detail=True, pagination_class=None)
    def usage(self, request: Request, pk: str) -> Response:
        """What its latest run really used, over time."""
        run = logged_run(self.get_object())
        return Response(UsageSampleSerializer(run.samples.all() if run else [], many=True).data)

    @extend_schema(parameters=[LogQuerySerializer], responses={(200, "text/plain"): str})
    @action(detail=True, content_negotiation_class=AnyAccept)
    def log(self, request: Request, pk: str) -> HttpResponseBase:
        """At most 4 MiB. The header `Log-Offset` says where they start, and `Log-Run` whose."""
        job = self.get_object()
        if not may_read(user_of(request), job):
            raise PermissionDenied("Only its owner or an admin may read a job's log.")
        return log_response(job, **validated(LogQuerySerializer, request.query_params))


def _idempotency_key(request: Request) -> str:
    if len(key := request.headers.get(KEY.name, "")) > 200:
        raise serializers.ValidationError({"idempotency_key": "The limit is 200 characters."})
    return key

from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponse
from django.utils import timezone
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import PermissionDenied
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.request import Request
from rest_framework.response import Response

from people.web.access import user_of
from people.web.fields import validated
from scheduling.models import STATES, Job
from scheduling.selectors.jobs import jobs_in_full, log_of, may_read, stored_queue
from scheduling.selectors.what_if import forecast
from scheduling.services.control import cancel_job
from scheduling.services.submission import Admission, JobRequest, check_submit_limits, submit_job
from scheduling.web.job_serializers import (
    ForecastSerializer,
    JobDetailSerializer,
    JobSerializer,
    SubmissionSerializer,
)


class JobFilterSerializer(serializers.Serializer):
    state = serializers.MultipleChoiceField(choices=STATES, required=False)
    user = serializers.CharField(required=False)
    partition = serializers.CharField(required=False)


class LogPartSerializer(serializers.Serializer):
    offset = serializers.IntegerField(
        default=None, min_value=0, help_text="In bytes. Without it, the last 4 MiB are given."
    )


class AnyAccept(DefaultContentNegotiation):
    def select_renderer(self, request: Request, renderers: Any, format_suffix: Any = None) -> Any:
        return renderers[0], renderers[0].media_type


@extend_schema_view(list=extend_schema(parameters=[JobFilterSerializer]))
class JobViewSet(viewsets.ReadOnlyModelViewSet):
    queryset = jobs_in_full()
    lookup_value_regex = "[0-9]{1,18}"

    def get_serializer_class(self) -> type[JobSerializer]:
        return JobSerializer if self.action == "list" else JobDetailSerializer

    def get_serializer_context(self) -> dict[str, Any]:
        return {**super().get_serializer_context(), "queue": stored_queue()}

    def filter_queryset(self, queryset: QuerySet[Job]) -> QuerySet[Job]:  # type: ignore[override]
        wanted = validated(JobFilterSerializer, self.request.query_params)
        columns = {"state": "state__in", "user": "user__username", "partition": "partition__name"}
        return queryset.filter(**{columns[name]: value for name, value in wanted.items() if value})

    @extend_schema(
        request=SubmissionSerializer, responses={201: JobDetailSerializer, 200: ForecastSerializer}
    )
    def create(self, request: Request) -> Response:
        fields = validated(SubmissionSerializer, request.data)
        user, now = user_of(request), timezone.now()
        if fields.pop("dry_run"):
            job = Admission(now).admit(JobRequest(**fields), user)
            check_submit_limits([job])
            return Response(ForecastSerializer(forecast(job, now)).data)
        job = submit_job(JobRequest(**fields), user=user, now=now)
        return Response(self.get_serializer(job).data, status.HTTP_201_CREATED)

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

    @extend_schema(parameters=[LogPartSerializer], responses={(200, "text/plain"): str})
    @action(detail=True, content_negotiation_class=AnyAccept)
    def log(self, request: Request, pk: str) -> HttpResponse:
        """At most 4 MiB. The header `Log-Offset` says where they start."""
        job = self.get_object()
        if not may_read(user_of(request), job):
            raise PermissionDenied("Only its owner or an admin may read a job's log.")
        data, offset = log_of(job, **validated(LogPartSerializer, request.query_params))
        return HttpResponse(data, "text/plain; charset=utf-8", headers={"Log-Offset": offset})

from datetime import datetime
from typing import Any, Final

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from cluster.algorithms.inventory import (
    MAX_CPUS,
    MAX_GPUS,
    MAX_MEMORY_MIB,
    MILLI_PER_CORE,
    WHOLE_GPU,
)
from cluster.algorithms.names import MAX_NAME
from cluster.models import validate_name
from fairshare.selectors.standing import current_tree
from people.web.fields import StrictSerializer
from scheduling.algorithms.advice import Suggestion
from scheduling.algorithms.tasks import (
    MAX_BANDWIDTH,
    MAX_GROUPS,
    MAX_SECONDS,
    MAX_TASKS,
    TaskGroup,
    task_count,
)
from scheduling.models import Allocation, Job, JobEvent, Run
from scheduling.selectors.jobs import Wait, as_time, may_read
from scheduling.selectors.pins import PinRules

MAX_COMMAND: Final = 1_000_000


class NameField(serializers.CharField):
    def __init__(self, **options: Any) -> None:
        super().__init__(max_length=MAX_NAME, validators=[validate_name], **options)


class NamesField(serializers.ListField):
    def __init__(self, **options: Any) -> None:
        none: Any = ()
        super().__init__(child=NameField(), default=none, **options)

    def to_internal_value(self, data: Any) -> Any:
        # Labels are `key=value` or a bare word, and an object is the natural way to write pairs.
        if isinstance(data, dict):
            data = [f"{key}={value}" for key, value in data.items()]
        return tuple(sorted(set(super().to_internal_value(data))))


class FiniteField(serializers.FloatField):
    def to_internal_value(self, data: Any) -> float:
        number = super().to_internal_value(data)
        if isinstance(data, bool) or number != number:
            self.fail("invalid")
        return number


class TaskGroupSerializer(StrictSerializer):
    role = NameField(default="worker", help_text="`ps` marks a parameter server.")
    count = serializers.IntegerField(default=1, min_value=1, max_value=MAX_TASKS)
    cpus = serializers.IntegerField(default=1, min_value=1, max_value=MAX_CPUS)
    memory_mib = serializers.IntegerField(default=0, min_value=0, max_value=MAX_MEMORY_MIB)
    gpus = serializers.IntegerField(default=0, min_value=0, max_value=MAX_GPUS)
    gpu_milli = serializers.IntegerField(
        default=0, min_value=0, max_value=WHOLE_GPU, help_text="Thousandths of one GPU."
    )
    gpu_memory_mib = serializers.IntegerField(default=0, min_value=0, max_value=MAX_MEMORY_MIB)
    gpu_models = NamesField(max_length=100)
    labels = NamesField(max_length=100)
    nodes = NamesField(max_length=MAX_TASKS, help_text="Only these nodes will do.")
    bandwidth = FiniteField(default=1.0, min_value=0, max_value=MAX_BANDWIDTH)

    def validate(self, fields: dict[str, Any]) -> TaskGroup:
        gpus, milli = fields.pop("gpus"), fields.pop("gpu_milli")
        if gpus > 1 and 0 < milli < WHOLE_GPU:
            raise serializers.ValidationError(
                {"gpu_milli": "A task takes whole GPUs or a part of one, not parts of several."}
            )
        for name in ("gpu_models", "gpu_memory_mib"):
            if fields[name] and not (gpus or milli):
                raise serializers.ValidationError({name: "The task asks for no GPU."})
        return TaskGroup(
            role=fields.pop("role").lower(),
            size=fields.pop("count"),
            cpu_milli=fields.pop("cpus") * MILLI_PER_CORE,
            gpus=gpus or int(milli > 0),
            gpu_milli=milli or WHOLE_GPU,
            **fields,
        )

    def to_representation(self, group: TaskGroup) -> dict[str, Any]:
        stated = {"count": group.size, "cpus": group.cpus}
        stated["gpu_milli"] = group.gpu_milli if group.shares_gpu else 0
        return super().to_representation(group._asdict() | stated)


class SubmissionSerializer(StrictSerializer):
    name = NameField(default="job")
    partition = NameField(default=None, allow_null=True)
    account = NameField(default=None, allow_null=True)
    qos = NameField(default=None, allow_null=True)
    command = serializers.CharField(default="", allow_blank=True, max_length=MAX_COMMAND)
    duration_s = FiniteField(default=None, allow_null=True, min_value=0, max_value=MAX_SECONDS)
    time_limit_s = serializers.IntegerField(
        default=None, allow_null=True, min_value=1, max_value=MAX_SECONDS
    )
    nice = serializers.IntegerField(default=0, min_value=0, max_value=2**31 - 1)
    oversubscribe = serializers.BooleanField(default=False, help_text="Share cores under YES:n.")
    exclusive = serializers.BooleanField(default=False, help_text="Take whole nodes.")
    tasks = TaskGroupSerializer(many=True, allow_empty=False, max_length=MAX_GROUPS)  # type: ignore[call-arg]
    dry_run = serializers.BooleanField(default=False, help_text="Only say what would happen.")

    def validate_tasks(self, groups: list[TaskGroup]) -> tuple[TaskGroup, ...]:
        if task_count(tuple(groups)) > MAX_TASKS:
            raise serializers.ValidationError(f"A job has at most {MAX_TASKS} tasks.")
        return tuple(groups)


class ReasonSerializer(serializers.Serializer):
    code = serializers.CharField()
    text = serializers.CharField()


class TaskPlaceSerializer(serializers.Serializer):
    task = serializers.CharField()
    node = serializers.CharField()
    gpus = serializers.ListField(child=serializers.IntegerField())


class SuggestionSerializer(serializers.Serializer):
    change = serializers.CharField()
    estimated_start = serializers.SerializerMethodField(help_text="Null if it would start now.")

    def get_estimated_start(self, suggestion: Suggestion) -> datetime | None:
        return as_time(suggestion.starts_at)


class ForecastSerializer(serializers.Serializer):
    starts_now = serializers.BooleanField()
    partition = serializers.CharField()
    placements = TaskPlaceSerializer(many=True)
    reason = ReasonSerializer(allow_null=True)
    jobs_ahead = serializers.IntegerField()
    estimated_start = serializers.DateTimeField(allow_null=True)
    running_in_the_way = serializers.ListField(child=serializers.IntegerField())
    waiting_ahead = serializers.ListField(child=serializers.IntegerField())
    suggestion = SuggestionSerializer(allow_null=True)


class PlacementSerializer(TaskPlaceSerializer, serializers.ModelSerializer):
    node = serializers.CharField(source="node_name")
    cores = serializers.ListField(child=serializers.IntegerField())

    class Meta:
        model = Allocation
        fields = ["task", "node", "gpus", "gpu_milli", "cores", "memory_mib"]


class RunSerializer(serializers.ModelSerializer):
    class Meta:
        model = Run
        fields = [
            *("attempt", "engine", "strategy", "network_cost"),
            *("started_at", "ended_at", "suspended_s", "outcome", "exit_code"),
        ]


class JobEventSerializer(serializers.ModelSerializer):
    class Meta:
        model = JobEvent
        fields = ["at", "event", "state", "cause"]


class JobSerializer(serializers.ModelSerializer):
    user = serializers.CharField()
    account = serializers.CharField(source="association.account")
    partition = serializers.CharField()
    qos = serializers.CharField(allow_null=True)
    tasks = TaskGroupSerializer(source="shape.groups", many=True)
    command = serializers.SerializerMethodField(help_text="Null unless it is the caller's own.")
    exit_code = serializers.IntegerField(source="run.exit_code", allow_null=True)
    strategy = serializers.CharField(source="run.strategy", allow_null=True)
    placements = PlacementSerializer(many=True)
    reason = serializers.SerializerMethodField()
    position = serializers.SerializerMethodField()
    priority = serializers.SerializerMethodField()
    estimated_start = serializers.SerializerMethodField()
    runs = RunSerializer(many=True)

    class Meta:
        model = Job
        fields = [
            *("id", "name", "user", "account", "partition", "qos", "state", "exit_code"),
            *("reason", "position", "priority", "estimated_start", "strategy", "placements"),
            *("tasks", "command", "duration_s", "time_limit_s", "nice", "submitted_at", "runs"),
        ]

    def get_command(self, job: Job) -> str | None:
        return job.command if may_read(self.context["request"].user, job) else None

    @extend_schema_field(ReasonSerializer(allow_null=True))
    def get_reason(self, job: Job) -> dict[str, str] | None:
        return (wait := self._wait(job)) and wait.reason._asdict()

    def get_position(self, job: Job) -> int | None:
        return (wait := self._wait(job)) and wait.position

    def get_priority(self, job: Job) -> float | None:
        return (wait := self._wait(job)) and wait.priority

    def get_estimated_start(self, job: Job) -> datetime | None:
        return (wait := self._wait(job)) and wait.estimated_start

    def _wait(self, job: Job) -> Wait | None:
        return self.context["queue"].wait_of(job)


class JobDetailSerializer(JobSerializer):
    history = JobEventSerializer(many=True)
    warnings = serializers.SerializerMethodField()

    class Meta(JobSerializer.Meta):
        fields = [*JobSerializer.Meta.fields, "history", "warnings"]

    def get_warnings(self, job: Job) -> list[str]:
        return PinRules(current_tree()).warnings_for(job)

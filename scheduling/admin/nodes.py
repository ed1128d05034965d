"""The admin pages for nodes, partitions, maintenance windows and this machine."""

from collections import Counter
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.helpers import ActionForm
from django.contrib.admin.widgets import FilteredSelectMultiple
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import Count, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import URLPattern, path
from django.utils import timezone

from cluster.algorithms.inventory import MAX_CPUS, MAX_GPUS, MAX_MEMORY_MIB
from cluster.algorithms.names import MAX_NAME
from cluster.discovery.nvml import find_gpus
from cluster.models import (
    NODES,
    Gpu,
    MachinePolicy,
    MaintenanceWindow,
    Node,
    Partition,
    validate_name,
)
from cluster.services.nodes import nodes_changed
from fairshare.selectors.standing import current_tree
from live.admin import BumpsRevision, LabelledRows, SettingsAdmin
from people.web.access import user_of
from scheduling.selectors.stranded import jobs_now_refused, running_into_maintenance
from scheduling.services.site.machine import divide_this_machine, is_discovered, store_hardware
from scheduling.services.site.nodes import check_running_jobs_fit


class LabelsField(forms.CharField):
    """A list of names, edited as comma-separated text."""

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        labels = sorted({label.strip() for label in super().clean(value).split(",")} - {""})
        for label in labels:
            validate_name(label)
        return labels

    def has_changed(self, initial: Any, data: Any) -> bool:
        return super().has_changed(self.prepare_value(initial), data)


class FaultRateField(forms.FloatField):
    """A fault rate, for which blank means 0."""

    def __init__(self) -> None:
        super().__init__(required=False, help_text="If simulated, the chance of a wrong result.")

    def to_python(self, value: Any) -> Any:
        return super().to_python(value) or 0


class GpuForm(forms.ModelForm):
    fault_rate = FaultRateField()


class NodeForm(forms.ModelForm):
    fault_rate = FaultRateField()
    labels = LabelsField(required=False, help_text="Separated by commas: nvlink, name=special")


class PartitionForm(forms.ModelForm):
    members = forms.ModelMultipleChoiceField(
        Node.objects.all(),
        label="Nodes",
        required=False,
        widget=FilteredSelectMultiple("nodes", False),
    )
    allowed_accounts = LabelsField(
        required=False,
        help_text="Separated by commas. Each opens it to all below. Empty means any.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["members"] = self.instance.nodes.all() if self.instance.pk else []

    def clean_allowed_accounts(self) -> list[str]:
        names = self.cleaned_data["allowed_accounts"]
        for name in set(names) - set(self.instance.allowed_accounts):
            if name.lower() not in current_tree().accounts:
                raise ValidationError(f"There is no account {name}.")
        return names


class NodeActionForm(ActionForm):
    reason = forms.CharField(label="Reason:", required=False, max_length=300)


class DivideForm(forms.Form):
    """The form that divides this machine into several nodes."""

    parts = forms.IntegerField(label="Nodes", min_value=1, max_value=64, initial=2)
    cpus = forms.IntegerField(label="Cores on each", min_value=1, max_value=MAX_CPUS, initial=1)
    memory_mib = forms.IntegerField(
        label="Memory on each (MiB)",
        min_value=1,
        max_value=MAX_MEMORY_MIB,
        required=False,
        help_text="Leave it empty to split the machine's memory evenly.",
    )
    gpus = forms.IntegerField(label="GPUs on each", min_value=0, max_value=MAX_GPUS, initial=0)
    gpu_model = forms.CharField(
        label="GPU model", max_length=MAX_NAME, required=False, validators=[validate_name]
    )


class GpuInline(admin.TabularInline):
    model = Gpu
    form = GpuForm
    formset = LabelledRows
    extra = 0
    max_num = MAX_GPUS


class ClusterAdmin(BumpsRevision):
    """A base for admins of nodes and partitions, which checks each change against live jobs."""

    bumps = NODES

    def changed(self, request: HttpRequest, summary: str) -> None:
        super().changed(request, summary)
        nodes_changed()
        check_running_jobs_fit()
        for warning in jobs_now_refused():
            messages.warning(request, warning)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["engine"] if obj else []


@admin.register(Node)
class NodeAdmin(ClusterAdmin):
    form = NodeForm
    list_display = [
        "name",
        "engine",
        "state",
        "reason",
        "domain",
        "rack",
        "cpus",
        "memory_mib",
        "gpu_summary",
    ]
    list_filter = ["state", "engine", "partitions"]
    search_fields = ["name", "rack", "domain", "labels"]
    inlines = [GpuInline]
    action_form = NodeActionForm
    actions = ["drain", "resume"]
    fieldsets = [
        (
            None,
            {"fields": ["name", "engine", "state", "reason", "cpus", "memory_mib", "partitions"]},
        ),
        ("Place", {"fields": ["domain", "rack", "labels"]}),
        (
            "Host class",
            {
                "classes": ["collapse"],
                "fields": [
                    "os",
                    "cpu_vendor",
                    "cpu_model",
                    "cpu_arch",
                    "gpu_arch",
                    "driver",
                    "flops",
                    "fault_rate",
                ],
            },
        ),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Node]:
        return super().get_queryset(request).prefetch_related("gpus")

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.divide)
        return [path("divide/", view, name="divide_machine"), *super().get_urls()]

    @admin.display(description="GPUs")
    def gpu_summary(self, node: Node) -> str:
        models = Counter(gpu.model or "GPU" for gpu in node.gpus.all())
        return ", ".join(f"{count} × {model}" for model, count in models.items())

    @admin.action(description="Drain the selected nodes", permissions=["change"])
    def drain(self, request: HttpRequest, nodes: QuerySet[Node]) -> None:
        reason = request.POST.get("reason", "").strip() or f"By {request.user}."
        self._set_state(request, nodes, Node.State.DRAINED, reason)

    @admin.action(description="Resume the selected nodes", permissions=["change"])
    def resume(self, request: HttpRequest, nodes: QuerySet[Node]) -> None:
        self._set_state(request, nodes, Node.State.UP)

    def divide(self, request: HttpRequest) -> HttpResponse:
        """Show and handle the form that divides this machine into nodes."""
        if not self.has_change_permission(request):
            raise PermissionDenied
        form = DivideForm(request.POST or None)
        if form.is_valid():
            try:
                names = divide_this_machine(actor=user_of(request), **form.cleaned_data)
            except ValidationError as error:
                form.add_error(None, error)
            else:
                self.message_user(request, f"This machine is now {', '.join(names)}.")
                return redirect("admin:cluster_node_changelist")
        context = {**self.admin_site.each_context(request), "title": "Divide this machine"}
        return render(request, "admin/cluster/node/divide.html", {**context, "form": form})

    @transaction.atomic
    def _set_state(
        self, request: HttpRequest, nodes: QuerySet[Node], state: str, reason: str = ""
    ) -> None:
        names = ", ".join(nodes.values_list("name", flat=True))
        nodes.update(state=state, reason=reason, is_quarantined=False, is_closed_by_slurm=False)
        self.changed(request, f"Set to {state}: {names}. {reason}".strip())


@admin.register(Partition)
class PartitionAdmin(ClusterAdmin):
    form = PartitionForm
    list_display = [
        *("name", "engine", "node_count", "is_default"),
        *("priority_tier", "oversubscribe", "max_time_s"),
    ]
    fieldsets = [
        (None, {"fields": ["name", "engine", "is_default", "members", "oversubscribe"]}),
        ("Admission", {"fields": ["allowed_accounts", "max_time_s", "default_time_s"]}),
        ("Priority", {"fields": ["priority_tier", "priority_factor", "preempt_mode", "grace_s"]}),
        (
            "Billing",
            {
                "description": "Usage per second. With all three empty it is 1 per GPU, or 1 per "
                "core in a partition without GPUs. A run keeps the weights that it started with.",
                "fields": ["billing_per_gpu", "billing_per_core", "billing_per_gib"],
            },
        ),
    ]

    def save_related(self, request: HttpRequest, form: Any, *args: Any, **kwargs: Any) -> None:
        super().save_related(request, form, *args, **kwargs)
        form.instance.nodes.set(form.cleaned_data["members"])

    def get_queryset(self, request: HttpRequest) -> QuerySet[Partition]:
        return super().get_queryset(request).annotate(node_count=Count("nodes"))

    @admin.display(description="nodes", ordering="node_count")
    def node_count(self, partition: Partition) -> int:
        return vars(partition)["node_count"]


@admin.register(MaintenanceWindow)
class MaintenanceWindowAdmin(BumpsRevision):
    bumps = NODES
    list_display = ["reason", "starts_at", "ends_at"]
    filter_horizontal = ["nodes"]

    def changed(self, request: HttpRequest, summary: str) -> None:
        super().changed(request, summary)
        for warning in running_into_maintenance(timezone.now()):
            messages.warning(request, warning)


@admin.register(MachinePolicy)
class MachinePolicyAdmin(SettingsAdmin):
    bumps = NODES

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # The driver is asked before the form's transaction takes the write lock.
        asks_driver = request.method == "POST" and is_discovered()
        vars(request)["gpus"] = find_gpus() if asks_driver else None
        return super().changeform_view(request, *args, **kwargs)

    def changed(self, request: HttpRequest, summary: str) -> None:
        super().changed(request, summary)
        gpus = vars(request)["gpus"]
        for warning in store_hardware(gpus) if gpus else ():
            messages.warning(request, warning)

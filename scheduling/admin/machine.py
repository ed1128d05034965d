"""The admin pages for this machine: what it keeps back, and its division into nodes."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from cluster.algorithms.inventory import MAX_CPUS, MAX_GPUS, MAX_MEMORY_MIB
from cluster.algorithms.names import MAX_NAME
from cluster.discovery.nvml import find_gpus
from cluster.formats.host_lists import hosts_in_brief
from cluster.models import NODES, MachinePolicy, Node, validate_name
from live.admin import SettingsAdmin
from people.web.access import user_of
from scheduling.admin.base import admin_page, warn
from scheduling.selectors.node_warnings import layout_warnings
from scheduling.services.site.machine import (
    divide_this_machine,
    is_discovered,
    is_divided,
    join_this_machine,
    store_hardware,
)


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


def divide_view(request: HttpRequest) -> HttpResponse:
    """Show and handle the form that divides this machine into nodes."""
    form = DivideForm(request.POST or None)
    if form.is_valid():
        try:
            names = divide_this_machine(actor=user_of(request), **form.cleaned_data)
        except ValidationError as error:
            form.add_error(None, error)
        else:
            messages.success(request, f"This machine is now {hosts_in_brief(names)}.")
            warn(request, layout_warnings())
            return redirect("admin:cluster_node_changelist")
    context = {"form": form, "is_divided": is_divided(), "opts": Node._meta}
    return admin_page(request, "node/divide.html", "Divide this machine", **context)


@require_POST
def join_view(request: HttpRequest) -> HttpResponse:
    """Make a divided machine one node again."""
    try:
        name = join_this_machine(actor=user_of(request))
    except ValidationError as error:
        messages.error(request, error.messages[0])
    else:
        messages.success(request, f"This machine is now the one node {name}.")
        warn(request, layout_warnings())
    return redirect("admin:cluster_machinepolicy_change", 1)


class MachineForm(forms.ModelForm):
    def clean(self) -> None:
        super().clean()
        # Keeping less back is always allowed, so that nothing can stand in the way of joining.
        raised = [name for name in self.changed_data if self.cleaned_data.get(name)]
        if not is_discovered():
            for name in {"kept_cpus", "kept_memory_mib", "kept_gpus"}.intersection(raised):
                self.add_error(name, "This has no effect unless this machine is one whole node.")


@admin.register(MachinePolicy)
class MachinePolicyAdmin(SettingsAdmin):
    bumps = NODES
    form = MachineForm

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # The driver is asked before the form's transaction takes the write lock.
        asks_driver = request.method == "POST" and is_discovered()
        vars(request)["gpus"] = find_gpus() if asks_driver else None
        return super().changeform_view(request, *args, **kwargs)

    def render_change_form(
        self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any
    ) -> Any:
        context["is_divided"] = is_divided()
        return super().render_change_form(request, context, *args, **kwargs)

    def changed(self, request: HttpRequest, summary: str) -> None:
        super().changed(request, summary)
        if gpus := vars(request)["gpus"]:
            warn(request, store_hardware(gpus))

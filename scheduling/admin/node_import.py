"""The admin page that imports nodes, after showing what that would do."""

from io import BytesIO
from typing import Final

from django import forms
from django.contrib import messages
from django.core import signing
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from cluster.formats.text import FormatError, Source
from cluster.models import Node
from people.web.access import user_of
from scheduling.admin.base import admin_page, warn
from scheduling.services.site.nodes import import_nodes, preview_import

SALT: Final = "import nodes"
# Django refuses a form whose fields hold more than 2.5 MiB.
MAX_PACKED: Final = 2 * 2**20


class ImportForm(forms.Form):
    file = forms.FileField(required=False)
    text = forms.CharField(
        label="Or paste it",
        required=False,
        strip=False,
        widget=forms.Textarea({"rows": 6, "class": "host-list", "spellcheck": "false"}),
    )

    def source(self) -> Source:
        file, text = self.cleaned_data["file"], self.cleaned_data["text"]
        if bool(file) == bool(text.strip()):
            raise ValidationError("Either choose a file, or paste its text.")
        if file:
            return Source.read(file.name, file)
        return Source.read("Pasted text", BytesIO(text.encode()))

    def differs_from(self, previewed: Source) -> bool:
        is_filled_in = self.cleaned_data["file"] or self.cleaned_data["text"].strip()
        return bool(is_filled_in) and self.source().text.split() != previewed.text.split()


def import_view(request: HttpRequest) -> HttpResponse:
    """Preview a file, or apply one. The preview's page carries the file, so nothing is stored."""
    packed, context = request.POST.get("packed"), {}
    form = ImportForm(request.POST, request.FILES) if request.method == "POST" else ImportForm()
    try:
        previewed = _unpack(packed) if packed and "preview" not in request.POST else None
        if previewed and form.is_valid() and form.differs_from(previewed):
            messages.warning(
                request, "Nothing was imported, as this differs from what was previewed."
            )
            previewed = None
        if previewed and _apply(request, previewed):
            return redirect("admin:cluster_node_changelist")
        if previewed or form.is_valid():
            context = _preview(previewed or form.source())
    except FormatError as error:
        messages.error(request, f"Nothing was imported. {error}")
    except ValidationError as error:
        messages.error(request, error.messages[0])
    return admin_page(
        request, "node/import.html", "Import nodes", form=form, opts=Node._meta, **context
    )


def _preview(source: Source) -> dict[str, object]:
    preview = preview_import(source)
    packed = signing.dumps([source.name, source.text], salt=SALT, compress=True)
    if len(packed) > MAX_PACKED:
        raise source.error(None, "too large for this page; use `sharewood import nodes`")
    return {"source": source, "preview": preview, "packed": packed}


def _unpack(packed: str) -> Source:
    try:
        return Source(*signing.loads(packed, salt=SALT))
    except signing.BadSignature:
        raise ValidationError("That preview is no longer valid. Choose the file again.") from None


def _apply(request: HttpRequest, source: Source) -> bool:
    """Import the file and say so, unless it would no longer do what its preview showed."""
    try:
        saved = import_nodes(
            source, actor=user_of(request), previewed=request.POST.get("digest", "")
        )
    except ValidationError as error:
        messages.error(request, error.messages[0])
        return False
    counts = f"Nodes: {len(saved.added):,} added, {len(saved.changed):,} changed."
    messages.success(request, counts)
    warn(request, source.warnings)
    return True

"""Reading the tree. `scheduling` adds the writes, since they must look at live jobs."""

from typing import Any

from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import NotFound, ValidationError
from rest_framework.request import Request
from rest_framework.response import Response

from fairshare.algorithms.explanation import path_to, recovery, what_holds_back, where_they_part
from fairshare.algorithms.standing import Standing
from fairshare.formats.dump import write_dump
from fairshare.models import Association, SharePolicy
from fairshare.selectors.history import history_of
from fairshare.selectors.standing import current_standing, current_tree
from fairshare.web.serializers import AssociationSerializer, ExplanationSerializer
from people.web.fields import validated


class VersusSerializer(serializers.Serializer):
    versus = serializers.IntegerField(required=False, help_text="Another user association's id.")


class AssociationReads(viewsets.GenericViewSet):
    queryset = Association.objects.none()
    serializer_class = AssociationSerializer
    lookup_value_regex = "[0-9]{1,18}"

    def list(self, request: Request) -> Response:
        standing = current_standing()
        keys = self.paginate_queryset(standing.tree.keys.tolist()) or []
        return self.get_paginated_response([association(standing, key) for key in keys])

    def retrieve(self, request: Request, pk: str) -> Response:
        standing = current_standing()
        return Response(association(standing, self.key_in(standing)))

    @extend_schema(parameters=[VersusSerializer], responses=ExplanationSerializer)
    @action(detail=True)
    def explanation(self, request: Request, pk: str) -> Response:
        """Why a user ranks where they do. An account has only its path and history."""
        standing = current_standing()
        key = self.key_in(standing)
        path = path_to(standing, key)
        answer: dict[str, Any] = {"path": path, "history": history_of(key), "text": None}
        answer |= {"recovery": [], "versus_path": [], "versus_text": None}
        if standing.tree.entries[key].is_user:
            answer["text"] = what_holds_back(path)
            answer["recovery"] = recovery(standing, key, SharePolicy.current().half_life_s)
        if (versus := validated(VersusSerializer, request.query_params).get("versus")) is not None:
            entries = [standing.tree.entries.get(one) for one in (key, versus)]
            if not all(entry and entry.is_user for entry in entries):
                raise ValidationError({"versus": ["Only two user associations can be compared."]})
            answer["versus_path"] = path_to(standing, versus)
            answer["versus_text"] = where_they_part(standing, path, answer["versus_path"])
        return Response(ExplanationSerializer(answer).data)

    @extend_schema(responses={(200, "text/plain"): str})
    @action(detail=False)
    def export(self, request: Request) -> HttpResponse:
        """The tree for `sacctmgr load`, with any warnings as comments at the top."""
        text, warnings = write_dump(current_tree(), "sharewood")
        comments = "".join(f"# {warning}\n" for warning in warnings)
        return HttpResponse(comments + text, content_type="text/plain; charset=utf-8")

    def key_in(self, standing: Standing) -> int:
        if (key := int(self.kwargs["pk"])) not in standing.tree.entries:
            raise NotFound(f"There is no association {key}.")
        return key


def association(standing: Standing, key: int) -> dict[str, Any]:
    tree, ranking = standing.tree, standing.ranking
    entry, at = tree.entries[key], tree.position[key]
    rank = int(ranking.rank[at])
    return {
        "id": key,
        "account": tree.account_of(key),
        "user": entry.name if entry.is_user else None,
        "parent": entry.parent and tree.entries[entry.parent].name,
        "partition": entry.partition or None,
        "shares": entry.shown_shares,
        "usage": float(ranking.usage[at]),
        "fairshare": rank / ranking.users if entry.is_user else None,
        "place": ranking.users + 1 - rank if entry.is_user else None,
        "description": entry.description,
        "organization": entry.organization,
        "options": entry.options,
        "is_default": entry.is_default,
        "coordinators": entry.coordinators,
    }

"""The API's route for reading and switching the placement strategy."""

from rest_framework import serializers
from rest_framework.generics import GenericAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from people.web.access import AdminWrites, user_of
from people.web.fields import StrictSerializer, validated
from scheduling.algorithms.placement.strategies import STRATEGIES
from scheduling.models import Policy
from scheduling.services.site.policy import switch_strategy


class PolicySerializer(StrictSerializer):
    strategy = serializers.CharField(help_text=f"One of: {', '.join(STRATEGIES)}.")


class PolicyView(GenericAPIView):
    permission_classes = [AdminWrites]
    serializer_class = PolicySerializer

    def get(self, request: Request) -> Response:
        return Response(PolicySerializer(Policy.current()).data)

    def patch(self, request: Request) -> Response:
        switch_strategy(actor=user_of(request), **validated(PolicySerializer, request.data))
        return self.get(request)

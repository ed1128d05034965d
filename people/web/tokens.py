"""The API's routes that issue and revoke tokens."""

from drf_spectacular.utils import extend_schema
from knox.models import AuthToken
from rest_framework import status
from rest_framework.authtoken.serializers import AuthTokenSerializer
from rest_framework.permissions import AllowAny
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from people.services import issue_token, revoke_tokens
from people.web.access import user_of
from people.web.fields import validated


class TokenView(APIView):
    authentication_classes = []
    permission_classes = [AllowAny]

    @extend_schema(request=AuthTokenSerializer, responses={201: AuthTokenSerializer})
    def post(self, request: Request) -> Response:
        """A new token, for a name and a password."""
        user = validated(AuthTokenSerializer, request.data, {"request": request._request})["user"]
        return Response({"token": issue_token(user=user, actor=user)}, status.HTTP_201_CREATED)


class OwnTokenView(APIView):
    @extend_schema(request=None, responses={204: None})
    def post(self, request: Request) -> Response:
        """Revokes the token that this request carries."""
        tokens = AuthToken.objects.filter(pk=getattr(request.auth, "pk", ""))
        revoke_tokens(tokens, actor=user_of(request))
        return Response(status=status.HTTP_204_NO_CONTENT)

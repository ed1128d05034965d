from sharewood.bootstrap import open_site

open_site(migrate=False)

from channels.auth import AuthMiddlewareStack  # noqa: E402
from channels.routing import ProtocolTypeRouter, URLRouter  # noqa: E402
from django.core.asgi import get_asgi_application  # noqa: E402
from django.urls import path, re_path  # noqa: E402

from live.consumer import NoSuchSocket, TopicConsumer  # noqa: E402

sockets = [path("ws/v1/", TopicConsumer.as_asgi()), re_path("", NoSuchSocket.as_asgi())]

application = ProtocolTypeRouter(
    {"http": get_asgi_application(), "websocket": AuthMiddlewareStack(URLRouter(sockets))}
)

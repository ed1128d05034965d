"""A real mail server and a real webhook receiver on loopback, which can be made to misbehave."""

import asyncio
import json
import threading
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from tests.ports import free_port

REPLY = "words of the receiver"
SECRET = "s3cret-path"


class Receiver:
    """It is `up`, `down`, `hanging` or `erring`. What it takes while up goes in `taken`."""

    def __init__(self):
        self.port, self.mood, self.taken, self.calls = free_port(), "down", [], 0
        self.recovered = threading.Event()
        self.turn("up")

    def turn(self, mood):
        if (mood == "down") != (self.mood == "down"):
            self.stop() if mood == "down" else self.start()
        self.mood = mood
        self.recovered.clear() if mood == "hanging" else self.recovered.set()

    def takes(self, item):
        """Counts a call, hangs if it should, and says whether the item was taken."""
        mood, self.calls = self.mood, self.calls + 1
        self.recovered.wait()
        if mood == "up":
            self.taken.append(item)
        return mood == "up"


class MailServer(Receiver):
    @property
    def url(self):
        return f"smtp://127.0.0.1:{self.port}"

    @property
    def subjects(self):
        return [mail["Subject"].strip().removeprefix("[Sharewood] ") for mail in self.taken]

    @property
    def texts(self):
        return [mail.get_content().replace("\r\n", "\n") for mail in self.taken]

    def start(self):
        self.controller = Controller(self, "127.0.0.1", self.port, server_hostname="mail.test")
        self.controller.start()

    def stop(self):
        self.controller.stop()

    async def handle_DATA(self, server, session, envelope):
        mail = message_from_bytes(envelope.content, policy=policy.default)
        mail.recipients = envelope.rcpt_tos
        return "250 OK" if await asyncio.to_thread(self.takes, mail) else f"500 {REPLY}"


class WebhookReceiver(Receiver):
    redirects_to = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/{SECRET}"

    @property
    def events(self):
        return [(body["event"], *(body["job"] or {}).values()) for body in self.taken]

    def start(self):
        self.server = ThreadingHTTPServer(("127.0.0.1", self.port), WebhookHandler)
        self.server.receiver = self
        # A caller that has gone is no fault here.
        self.server.handle_error = lambda *_: None
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.server.shutdown()
        self.server.server_close()


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver = self.server.receiver
        is_taken = receiver.takes(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(307 if receiver.redirects_to else 200 if is_taken else 500, REPLY)
        self.send_header("Location", receiver.redirects_to or "")
        self.end_headers()
        self.wfile.write(REPLY.encode())

    def log_message(self, *_):
        pass


def running(receiver):
    """The body of a fixture."""
    yield receiver
    receiver.turn("down")

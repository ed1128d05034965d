"""An OpenID Connect provider on loopback, which vouches for whomever the test names."""

import base64
import hashlib
import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import RSAKey

CLIENT, SECRET = "site", "secret"


class Provider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Endpoints)
        self.issuer = f"http://127.0.0.1:{self.server_port}"
        self.key = self.signs_with = RSAKey.generate_key(2048, {"kid": "1"})
        self.claims, self.asked = {}, {}


class Endpoints(BaseHTTPRequestHandler):
    def do_GET(self):
        provider, url = self.server, urlsplit(self.path)
        if url.path == "/authorize":
            provider.asked = dict(parse_qsl(url.query))
            query = urlencode({"code": "granted", "state": provider.asked["state"]})
            self.reply({}, 302, Location=f"{provider.asked['redirect_uri']}?{query}")
        elif url.path == "/keys":
            self.reply({"keys": [provider.key.as_dict(private=False)]})
        else:
            paths = {
                "authorization_endpoint": "authorize",
                "token_endpoint": "token",
                "jwks_uri": "keys",
            }
            endpoints = {name: f"{provider.issuer}/{path}" for name, path in paths.items()}
            self.reply({"issuer": provider.issuer, **endpoints})

    def do_POST(self):
        provider = self.server
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
        assert proof.decode().rstrip("=") == provider.asked["code_challenge"]
        assert base64.b64decode(self.headers["Authorization"][6:]).decode() == f"{CLIENT}:{SECRET}"
        now = int(time.time())
        usual = {"iss": provider.issuer, "aud": CLIENT, "iat": now, "exp": now + 60}
        claims = {**usual, "nonce": provider.asked["nonce"], **provider.claims}
        token = jwt.encode({"alg": "RS256", "kid": "1"}, claims, provider.signs_with)
        self.reply({"access_token": "granted", "token_type": "Bearer", "id_token": token})

    def reply(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

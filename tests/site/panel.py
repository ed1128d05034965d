"""The admin panel, used through its own forms as a browser would send them."""

from datetime import timedelta
from html.parser import HTMLParser

from cluster.models import Node, Partition


class Form(HTMLParser):
    """The fields of a page's forms, with the values that they were rendered with."""

    def __init__(self, html):
        super().__init__()
        self.values, self._select, self._textarea = {}, None, None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        name, kind = given.get("name"), given.get("type")
        if tag == "select":
            self._select = name
        elif tag == "option" and "selected" in given:
            self.values.setdefault(self._select, []).append(given["value"])
        elif tag == "textarea":
            self._textarea = name
        elif kind == "checkbox":
            self.values[name] = ["on"] if "checked" in given else []
        elif tag == "input" and name and kind not in ("submit", "file"):
            self.values.setdefault(name, []).append(given.get("value", ""))

    def handle_data(self, data):
        if self._textarea:
            self.values[self._textarea] = [data.removeprefix("\n")]

    def handle_endtag(self, tag):
        self._textarea = None


class Panel:
    def __init__(self, site):
        self.site, self.client = site, site.client("boss")

    def get(self, route):
        reply = self.client.get(f"/admin/{route}", follow=True)
        assert reply.status_code == 200
        return reply

    def post(self, route, fields):
        reply = self.client.post(f"/admin/{route}", fields, format="multipart", follow=True)
        assert reply.status_code == 200
        return reply

    def fields(self, route):
        return Form(self.get(route).text).values

    def save(self, route, **typed):
        return self.post(route, self.fields(route) | typed)

    def upkeep(self, verb, nodes, reason=""):
        return self.post("cluster/node/upkeep/", {verb: "on", "nodes": nodes, "reason": reason})

    def retire(self, model, *names):
        return self.post(f"cluster/{model}/retire/", {"names": "\n".join(names)})

    def add_window(self, hours=(-1, 1), **typed):
        for name, offset in zip(("starts_at", "ends_at"), hours, strict=True):
            at = self.site.now + timedelta(hours=offset)
            typed |= {f"{name}_0": f"{at:%F}", f"{name}_1": f"{at:%T}"}
        return self.save("cluster/maintenancewindow/add/", reason="work", **typed)

    def concerns(self):
        return [concern.text for concern in self.get("").context["concerns"]]


def node_page(name):
    return f"cluster/node/{Node.objects.get(name=name).pk}/change/"


def partition_page(name):
    return f"cluster/partition/{Partition.objects.get(name=name).pk}/change/"


def said(reply):
    return "\n".join(map(str, reply.context["messages"]))

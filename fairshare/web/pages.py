from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from fairshare.selectors.standing import current_tree, edits_shares
from people.web.access import user_of


def shares(request: HttpRequest) -> HttpResponse:
    user, tree = user_of(request), current_tree()
    viewer = {
        "isAdmin": user.is_admin,
        "own": tree.users.get(user.username, []),
        "coordinates": sorted(tree.coordinated.get(user.username, ())),
        "draft": user.drafts.values_list("id", flat=True).last(),
    }
    return render(request, "shares.html", {"viewer": viewer, "edits": edits_shares(user)})

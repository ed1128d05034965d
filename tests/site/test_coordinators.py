"""What a coordinator's edits may do to limits, and to who pays."""

import random

import pytest
from django.core.exceptions import PermissionDenied, ValidationError

from fairshare.models import Draft
from fairshare.selectors.standing import current_tree
from fairshare.services import drafts
from people.models import User
from scheduling.algorithms.jobs.terms import Refusal, settle_terms
from scheduling.algorithms.policy import PartitionRules
from scheduling.selectors.rules import current_limits, partition_rules
from scheduling.services.site.shares import apply_draft
from tests.site.test_share_editor import Editor, revert
from tests.site.test_share_files import defaults_of, upload

LABS = """
Parent - science
Account - bio:GrpTRES=gres/gpu=2
Account - geo:MaxJobs=3
Account - open
Parent - bio
Account - cells:MaxJobs=1
User - ann
Parent - cells
User - cy:MaxTRESPerJob=gres/gpu=1
Parent - geo
User - gus
Parent - open
User - olga
"""


@pytest.fixture
def labs(site):
    site.add_shares(LABS)
    return site


def partition_of():
    return next(iter(partition_rules().values())).name


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (("update", "ann", {"parent": "open"}), "free ann from the limit GrpTRES of account bio"),
        (("update", "cells", {"parent": "open"}), "free cy from the limit GrpTRES"),
        (("update", "gus", {"parent": "bio"}), "free gus from the limit MaxJobs"),
        (("add", None, {"user": "ann", "parent": "open"}), "free ann from"),
        (("update", "olga", {"user": "ann"}), "free ann from"),
        (("update", "ann", {"user": "spare"}), "free ann from"),
        (("remove", "bio", {}), "only an admin may remove account bio"),
    ],
)
def test_a_coordinator_frees_nobody_from_a_limit(labs, edit, words):
    action, name, fields = edit
    reply = Editor(labs, "carol").edit(action, name, **fields)
    assert (reply.status_code, words in reply.text) == (403, True)


def test_a_coordinator_may_tighten_limits_and_remove_a_member_who_returns_only_under_them(labs):
    editor = Editor(labs, "carol")
    assert editor.edit("update", "gus", parent="cells").status_code == 200
    assert editor.edit("remove", "ann").status_code == 200
    assert editor.apply().status_code == 200

    editor = Editor(labs, "carol")
    assert editor.edit("add", user="ann", parent="open").status_code == 403
    assert editor.edit("add", user="ann", parent="bio").status_code == 200


def test_an_emptied_lab_cannot_be_moved_from_under_a_limit_for_its_users_to_return(labs):
    editor = Editor(labs, "carol")
    editor.edit("remove", "cy")
    assert "free account cells from" in editor.edit("update", "cells", parent="open").text


def test_a_coordinator_cannot_move_a_user_to_more_qos(labs):
    labs.limit("open", QOS="low")
    assert "the QOS list" in Editor(labs, "carol").edit("update", "olga", parent="science").text


@pytest.mark.parametrize("user", ["dee", "bob"], ids=["from the editor", "from a file"])
def test_a_user_added_to_a_second_account_is_still_billed_to_their_first(site, user):
    editor = Editor(site, "boss")
    editor.edit("add", user="dee", parent="arts")
    editor.apply()
    editor = Editor(site, "carol")
    editor.edit("add", user=user, parent="bio", partition=partition_of(), shares=0)
    edit = editor.apply()
    assert edit.status_code == 200
    assert defaults_of(user) == ["arts"]
    assert site.job(site.submit(user))["account"] == "arts"
    assert revert(site, edit, "carol").status_code == 200


def test_only_the_user_or_an_admin_changes_a_default(site):
    editor = Editor(site, "carol")
    assert upload(editor, "Parent - bio\nUser - bob:DefaultAccount=bio").status_code == 403
    assert editor.edit("add", user="bob", parent="bio", is_default=True).status_code == 403
    editor.edit("add", user="bob", parent="bio")
    editor.apply()
    in_arts, in_bio = (f"/api/v1/associations/{key}/" for key in current_tree().users["bob"])

    for name in ("carol", "ann"):
        assert site.client(name).patch(in_bio, {"is_default": True}).status_code == 403
    assert site.client("bob").patch(in_bio, {"is_default": True, "shares": 9}).status_code == 403
    assert site.client("bob").patch(in_bio, {"is_default": True}).status_code == 200
    assert site.job(site.submit("bob"))["account"] == "bio"
    assert site.client("boss").patch(in_arts, {"is_default": True}).status_code == 200
    assert defaults_of("bob") == ["arts"]


def test_a_coordinator_is_offered_only_the_reverts_that_they_may_make(site):
    site.limit("bio", MaxJobs="1")
    site.client("boss").patch(f"/api/v1/associations/{site.key('ann')}/", {"shares": 4})

    def offers(name):
        edits = site.client(name).get("/api/v1/share-edits/").json()["results"]
        return [edit["may_revert"] for edit in edits]

    assert offers("carol") == [False, False, True]
    assert (offers("boss"), offers("ann")) == ([True] * 3, [False] * 3)


def bounds_by_user():
    """For each association of each user, the most that each of its limits allows."""
    limits = current_limits()

    def bounds(key):
        return {
            (own.pool[0] if own.limit.over == "group" else None, own.limit.option): own.limit.most
            for own in limits.of(key, None)
        }

    return {user: list(map(bounds, keys)) for user, keys in limits.tree.users.items()}


def payers(users):
    def payer(user, partition):
        unnamed = dict.fromkeys(["account", "qos", "limit_s"])
        try:
            rules = PartitionRules(partition)
            return settle_terms(current_limits(), rules, user=user, **unnamed).association
        except Refusal:
            return None

    return {(user, name): payer(user, name) for user in users for name in ("fast", "slow")}


def edit_at_random(rng, draft, users):
    drafted = {change.key: change.after for change in draft.changes}
    entries = {key: own for key, own in (current_tree().entries | drafted).items() if own}
    key, user = rng.choice(list(entries)), rng.choice(users)
    parent = rng.choice([own.name for own in entries.values() if not own.is_user])
    name = {"user": user} if entries[key].is_user else {"account": rng.choice(["bio", "x", "y"])}
    extra = rng.choice([{}, {}, {"partition": "fast"}, {"is_default": rng.random() < 0.7}])
    rng.choice(
        [
            lambda: drafts.add_entry(draft, {"account": rng.choice("xyz"), "parent": parent}),
            lambda: drafts.add_entry(draft, {"user": user, "parent": parent, **extra}),
            lambda: drafts.add_entry(draft, {"user": user, "parent": parent, **extra}),
            lambda: drafts.update_entry(draft, key, {"parent": parent}),
            lambda: drafts.update_entry(draft, key, name),
            lambda: drafts.update_entry(draft, key, extra),
            lambda: drafts.remove_entry(draft, key),
            lambda: drafts.undo_entry(draft, rng.choice([key, *drafted])),
        ]
    )()


@pytest.mark.parametrize("seed", range(10))
def test_no_series_of_a_coordinators_edits_loosens_a_limit_or_changes_who_pays(labs, seed):
    # Tia is in two accounts with no default marked, as an earlier release may have stored her.
    labs.add_shares(
        '{"sharewood_shares": 1, "associations": ['
        '{"account": "arts", "user": "tia", "is_default": false},'
        '{"account": "root", "user": "tia", "is_default": false}]}'
    )
    rng, carol = random.Random(seed), User.objects.get(username="carol")
    members, outsiders = ["ann", "cy", "gus"], ["bob", "boss", "tia"]
    first_bounds, first_payers, applied = bounds_by_user(), payers(outsiders), 0
    for _ in range(15):
        draft = Draft.objects.create(owner=carol)
        for step in range(11):
            try:
                if step < 10:
                    edit_at_random(rng, draft, [*members, *outsiders, "olga"])
                else:
                    applied += apply_draft(draft).size
            except (PermissionDenied, ValidationError):
                continue
        assert payers(outsiders) == first_payers
        for user in members:
            [first] = first_bounds[user]
            for bounds in bounds_by_user().get(user, ()):
                assert all(bounds.get(limit, most + 1) <= most for limit, most in first.items())
    assert applied >= 5

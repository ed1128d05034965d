import random

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from fairshare.formats.dump import write_dump
from fairshare.models import Association, Draft
from fairshare.selectors.standing import current_standing, current_tree
from people.models import User

USAGE = (
    "account,user,shares,usage\nbio,ann,,600\narts,bob,,300\nscience,carol,,100\nroot,boss,,50\n"
)


class Editor:
    def __init__(self, site, name):
        self.site, self.client = site, site.client(name)
        self.url = f"/api/v1/drafts/{self.client.post('/api/v1/drafts/').json()['id']}/"

    def edit(self, action, name=None, **fields):
        named = {"id": self.site.key(name)} if name else {}
        return self.client.post(f"{self.url}edits/", {"action": action, **named, **fields})

    def preview(self):
        return self.client.get(f"{self.url}preview/")

    def apply(self):
        return self.client.post(f"{self.url}apply/")


@pytest.fixture
def used(site):
    site.add_shares(USAGE)
    return site


def places(site):
    return {row["id"]: row["place"] for row in site.get("associations/")["results"] if row["user"]}


def revert(site, edit, user="boss", **body):
    return site.client(user).post(f"/api/v1/share-edits/{edit.json()['id']}/revert/", body)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (("update", "science", {"parent": "bio"}), "account science would be its own ancestor"),
        (("update", "bio", {"account": "ARTS"}), "already exists"),
        (("update", "bio", {"parent": "ghost"}), "bio would be under ghost, which does not exist"),
        (("update", "bio", {"shares": -1}), "account bio: shares must be"),
        (("update", "bio", {"shares": "lots"}), "account bio: shares must be"),
        (("update", "bio", {"shares": 1.5}), "account bio: shares must be"),
        (("update", "bio", {"options": {"Colour": "red"}}), "Unknown option"),
        (("update", "root", {"account": "top"}), "account root cannot be"),
        (("remove", "root", {}), "account root cannot be"),
        (("add", None, {"user": "ann", "parent": "bio"}), "user ann in bio already exists"),
        (("add", None, {"account": "a\nb"}), "control character"),
        (("add", None, {"shares": 2}), "is empty"),
    ],
)
def test_a_bad_edit_is_refused_by_name_and_leaves_the_draft_alone(site, edit, words):
    action, name, fields = edit
    reply = Editor(site, "boss").edit(action, name, **fields)
    assert reply.status_code == 400
    assert words in reply.text
    assert Draft.objects.get().changes == []


def test_an_association_with_live_jobs_cannot_be_removed(site):
    job, editor = site.submit("ann"), Editor(site, "boss")
    editor.edit("update", "arts", shares=5)
    editor.edit("remove", "bio")
    for reply in (editor.preview(), editor.apply()):
        assert "user ann in bio has waiting or running jobs" in reply.text
    assert site.association("arts")["shares"] == 1

    site.client("ann").post(f"/api/v1/jobs/{job}/cancel/")

    assert editor.apply().status_code == 200
    assert site.job(job)["account"] == "bio"


def test_removal_leaves_usage_in_the_account_and_reverting_takes_it_back(used):
    editor, before = Editor(used, "boss"), current_tree().entries
    editor.edit("remove", "bio")
    removal = editor.apply()
    assert used.association("science")["usage"] == 700
    assert revert(used, removal).status_code == 200
    assert current_tree().entries == before
    assert [used.association(name)["usage"] for name in ("ann", "science")] == [600, 700]


def test_two_accounts_can_swap_names(site):
    editor, bio = Editor(site, "boss"), site.key("bio")
    for name, new in (("bio", "spare"), ("arts", "bio"), ("bio", "arts")):
        editor.edit("update", name, account=new)
    assert editor.apply().status_code == 200
    assert site.key("arts") == bio


@pytest.mark.parametrize("seed", range(8))
def test_a_preview_is_what_then_happens_and_a_revert_undoes_it(used, seed):
    rng, editor = random.Random(seed), Editor(used, "boss")
    accounts, users = ["science", "bio", "arts"], ["ann", "bob", "carol"]
    for number in range(6):
        parent = rng.choice(["root", *accounts])
        rng.choice(
            [
                lambda **_: editor.edit(
                    "update", rng.choice(accounts + users), shares=rng.choice([0, 7, "parent"])
                ),
                lambda parent, **_: editor.edit(
                    "update", rng.choice(accounts + users), parent=parent
                ),
                lambda parent, name: editor.edit("add", user=name, parent=parent),
                lambda **_: editor.edit("remove", rng.choice(["bio", *users])),
            ]
        )(parent=parent, name=f"new{number}")
    tree, usage, before = current_tree().entries, current_standing().own_usage, places(used)
    previewed = {(r["user"], r["account"]): r["after"] for r in editor.preview().json()["ranks"]}

    edit = editor.apply()

    rows = [row for row in used.get("associations/")["results"] if row["user"]]
    moved = {
        (r["user"], r["account"]): r["place"] for r in rows if r["place"] != before.get(r["id"])
    }
    assert moved == previewed
    assert revert(used, edit).status_code == 200
    assert current_tree().entries == tree
    assert current_standing().own_usage == pytest.approx(usage)


def test_a_preview_names_the_job_that_would_start_instead(used):
    anns, bobs = (used.submit(user, [{"gpus": 4, "count": 2}]) for user in ("ann", "bob"))
    editor = Editor(used, "boss")
    editor.edit("update", "arts", shares=50)
    jobs = editor.preview().json()["jobs"]
    assert {job["id"]: (job["before"], job["after"]) for job in jobs} == {
        anns: (0, 1),
        bobs: (1, 0),
    }
    editor.apply()
    used.run()
    assert [used.job(job)["state"] for job in (anns, bobs)] == ["pending", "running"]


@pytest.mark.parametrize(("choice", "shares"), [("keep", 5), ("undo", 8)])
def test_a_conflict_overwrites_nothing_until_it_is_settled(site, choice, shares):
    mine, theirs = Editor(site, "boss"), Editor(site, "carol")
    mine.edit("update", "bio", shares=5)
    mine.edit("update", "arts", shares=2)
    theirs.edit("update", "bio", shares=8, description="life")
    theirs.apply()

    refusal = mine.apply()
    assert refusal.status_code == 409
    assert "Account bio: shares 1 → 8" in refusal.json()["conflicts"][0]
    assert [site.association(name)["shares"] for name in ("bio", "arts")] == [8, 1]

    mine.edit(choice, "bio")
    assert mine.apply().status_code == 200
    assert [site.association(name)["shares"] for name in ("bio", "arts")] == [shares, 2]
    assert site.association("bio")["description"] == "life"


def test_a_revert_asks_before_it_overwrites_a_later_edit(site):
    def set_bio(**fields):
        editor = Editor(site, "boss")
        editor.edit("update", "bio", **fields)
        return editor.apply()

    first = set_bio(shares=5)
    set_bio(shares=6, description="life")
    assert revert(site, first).status_code == 409
    assert revert(site, first, overwrite=True).status_code == 200
    assert (site.association("bio")["shares"], site.association("bio")["description"]) == (
        1,
        "life",
    )
    history = site.get("share-edits/?ordering=-id")["results"]
    assert (history[0]["actor"], history[0]["lines"]) == ("boss", ["Account bio: shares 6 → 1"])


@pytest.mark.parametrize(
    ("edit", "status"),
    [
        pytest.param(("update", "bio", {"shares": 9}), 200, id="below"),
        pytest.param(("update", "ann", {"parent": "science"}), 200, id="move within"),
        pytest.param(("add", None, {"account": "geo", "parent": "science"}), 200, id="add below"),
        pytest.param(("update", "science", {"shares": 9}), 403, id="own account"),
        pytest.param(("remove", "science", {}), 403, id="remove own account"),
        pytest.param(("update", "arts", {"shares": 0}), 403, id="a sibling"),
        pytest.param(("update", "ann", {"parent": "arts"}), 403, id="move out"),
        pytest.param(("update", "bob", {"parent": "bio"}), 403, id="move in"),
        pytest.param(("add", None, {"user": "carol", "parent": "root"}), 403, id="add outside"),
        pytest.param(("update", "bio", {"options": {"QOS": "high"}}), 403, id="grant a QOS"),
    ],
)
def test_a_coordinator_edits_strictly_below_their_account(site, edit, status):
    action, name, fields = edit
    assert Editor(site, "carol").edit(action, name, **fields).status_code == status


def test_a_coordinator_cannot_gain_share_through_a_transparent_account_or_a_revert(site):
    editor = Editor(site, "boss")
    editor.edit("update", "science", shares="parent")
    edit = editor.apply()
    assert "competes outside" in Editor(site, "carol").edit("update", "bio", shares=99).text
    assert revert(site, edit, "carol").status_code == 403


def test_a_plain_user_edits_nothing_and_sees_no_ones_draft(site):
    ann, url = site.client("ann"), f"/api/v1/associations/{site.key('ann')}/"
    assert ann.post("/api/v1/drafts/").status_code == 403
    assert ann.patch(url, {"shares": 9}).status_code == 403
    assert ann.get(Editor(site, "boss").url).status_code == 404


def test_an_upload_goes_into_the_draft_or_is_refused_by_line(site):
    editor = Editor(site, "boss")

    def upload(content):
        file = SimpleUploadedFile("tree.csv", content)
        return editor.client.post(f"{editor.url}upload/", {"file": file}, format="multipart")

    assert "tree.csv, line 2" in upload(b"account;shares\nlaw;-2\n").json()["file"][0]
    draft = upload(b"account;user;shares;partition\nlaw;;2;\nlaw;dee;1;teach\n").json()
    assert draft["changes"][1]["text"] == "Add user dee in law on partition teach with shares 1"
    assert "no partition teach" in draft["warnings"][0]
    assert "law" not in current_tree().accounts


def test_the_explanation_names_the_level_that_holds_a_user_back(used):
    used.run()
    bob = used.get(f"associations/{used.key('bob')}/explanation/")
    assert [(step["name"], step["users_ahead"]) for step in bob["path"]] == [
        ("arts", 3),
        ("bob", 0),
    ]
    assert "within root: there arts has 20.0% of the shares and 28.6% of the usage" in bob["text"]
    assert [moment["place"] for moment in bob["history"]] == [4]
    # arts draws level with science once bob is down to 233, a third of a half-life from now.
    assert bob["recovery"][0] == {"after_s": 3.5 * 86400, "place": 2}

    pair = used.get(f"associations/{used.key('ann')}/explanation/?versus={used.key('carol')}")
    assert pair["versus_text"].startswith("Their paths part within science")
    assert pair["versus_text"].endswith("So carol is ahead.")


def test_reverting_an_import_of_usage_asks_before_it_drops_what_was_used_since(used):
    edit = used.get("share-edits/")["results"][-1]["id"]
    used.add_shares("account,user,shares,usage\nbio,ann,,5000\n")
    assert used.client("boss").post(f"/api/v1/share-edits/{edit}/revert/").status_code == 409


@pytest.mark.parametrize("undone", ["bio", "ann"])
def test_undoing_part_of_a_removal_leaves_a_draft_that_applies(site, undone):
    editor = Editor(site, "boss")
    editor.edit("update", "arts", shares=5)
    editor.edit("remove", "bio")
    assert editor.edit("undo", undone).status_code == 200
    assert editor.apply().status_code == 200
    assert site.association("ann")["account"] == "bio"


def test_a_deleted_login_no_longer_coordinates_and_an_export_says_who_is_left_out(site):
    site.add_shares("Account - arts\nParent - arts\nUser - dora:Coordinator=arts\n")
    editor = Editor(site, "boss")
    editor.edit("remove", "dora")
    editor.apply()
    assert "Coordinator dora is left out" in " ".join(write_dump(current_tree(), "lab")[1])
    Association.objects.filter(user__username="dora").delete()
    current_tree()
    User.objects.get(username="dora").delete()
    assert "dora" not in current_tree().coordinated


def test_adding_a_default_association_leaves_the_user_with_one(site):
    editor = Editor(site, "boss")
    editor.edit("update", "ann", is_default=True)
    editor.edit("add", user="ann", parent="arts", is_default=True)
    assert editor.apply().status_code == 200
    tree = current_tree()
    assert [tree.account_of(k) for k in tree.users["ann"] if tree.entries[k].is_default] == ["arts"]


def test_the_root_takes_no_partition(site):
    assert Editor(site, "boss").edit("update", "root", partition="batch").status_code == 400


def test_a_draft_that_another_edit_turns_into_a_cycle_shows_a_conflict(site):
    mine, theirs = Editor(site, "boss"), Editor(site, "boss")
    mine.edit("update", "arts", parent="bio")
    theirs.edit("update", "science", parent="arts")
    assert theirs.apply().status_code == 200
    assert "its own ancestor" in mine.client.get(mine.url).text

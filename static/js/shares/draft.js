// The viewer's draft, which lives on the server, and its preview.
import { api } from "../api.js";
import { byId, fill, h, latestOnly, table, throttled } from "../dom.js";
import { counted, number } from "../format.js";
import { subscribe } from "../live.js";
import { on, setDrafted, viewer } from "./model.js";

const CHANGES_LISTED = 100;
let draft = viewer.draft && { id: viewer.draft, changes: [], warnings: [] };
let lastRequest = Promise.resolve();

export const draftedEntry = (id) => draft?.changes.find((change) => change.id === id)?.after;

/** Runs an action, and shows its refusal if it has one. */
export async function attempt(action) {
  byId("problem").textContent = "";
  try {
    await action();
  } catch (error) {
    byId("problem").textContent = error.message;
    byId("problem").scrollIntoView({ block: "nearest" });
  }
}

export const edit = (change) => send("edits/", change);

/** Requests take turns, so that Apply comes after the edit that was typed just before it. */
function inTurn(request) {
  const own = lastRequest.then(request);
  lastRequest = own.catch(() => {});
  return own;
}

function send(route, body) {
  return inTurn(async () => {
    await reload();
    draft ??= await api("POST", "drafts/");
    show(await api("POST", `drafts/${draft.id}/${route}`, body));
    return draft;
  });
}

// It may now conflict with an edit by someone else, or have been applied in another tab.
async function reload() {
  if (!draft) return;
  const latest = await api("GET", `drafts/${draft.id}/`).catch((error) => {
    if (error.status !== 404) throw error;
    return null;
  });
  if (JSON.stringify(latest) !== JSON.stringify(draft)) show(latest);
}

function show(latest) {
  draft = latest;
  const changes = draft?.changes ?? [];
  const listed = changes.toSorted((a, b) => !a.conflict - !b.conflict).slice(0, CHANGES_LISTED);
  const rest = changes.length - listed.length;
  byId("draft").hidden = changes.length === 0;
  byId("apply").disabled = changes.some(({ conflict }) => conflict);
  byId("warnings").textContent = draft?.warnings.join("\n") ?? "";
  fill(byId("changes"), listed.map(changeItem), rest > 0 && h("li", {}, `and ${number(rest)} more`));
  fill(byId("preview"), h("p", { className: "muted" }, "Working out the preview…"));
  setDrafted(changes.filter(({ conflict }) => !conflict));
  preview();
}

function changeItem({ id, text, conflict }) {
  const button = (action, label) =>
    h("button", { className: "quiet", onclick: () => attempt(() => edit({ action, id })) }, label);
  if (!conflict) return h("li", {}, text, " ", button("undo", "Undo"));
  const theirs = `Conflict. Someone else did this meanwhile:\n${conflict}\n`;
  const choices = [button("undo", "Keep theirs"), " · ", button("keep", "Use mine")];
  return h("li", {}, text, h("div", { className: "notice bad" }, theirs, choices));
}

const preview = latestOnly(
  () => (draft?.changes.length && !byId("apply").disabled ? api("GET", `drafts/${draft.id}/preview/`) : null),
  (answer) => (answer ? showPreview(answer) : fill(byId("preview"))),
  (error) => fill(byId("preview"), h("p", { className: "notice bad" }, error.message)),
);

function showPreview({ ranks_moved, ranks, jobs_moved, jobs, commands }) {
  const move = (before, after) =>
    h("span", { className: after < before ? "up" : "down" }, `${after < before ? "▲" : "▼"}${Math.abs(after - before)}`);
  const rankRows = ranks.map(({ user, account, before, after }) => [
    `${user} in ${account}`,
    before ?? "",
    after,
    before === null ? "new" : move(before, after),
  ]);
  const jobRows = jobs.map(({ id, name, user, before, after }) => [
    h("a", { href: `/jobs/${id}/` }, `${id} ${name} (${user})`),
    before || "starts",
    after || "starts",
    before && after ? move(before, after) : "",
  ]);
  const scrolled = [...byId("preview").querySelectorAll(".limited")].map((list) => list.scrollTop);
  fill(
    byId("preview"),
    section("preview-ranks", ranks_moved, "rank", "User", rankRows),
    section("preview-jobs", jobs_moved, "waiting job", "Job", jobRows),
    commands.length > 0 && commandList(commands),
  );
  byId("preview").querySelectorAll(".limited").forEach((list, at) => (list.scrollTop = scrolled[at] ?? 0));
}

function commandList(commands) {
  const download = h("a", { id: "download", href: `/api/v1/drafts/${draft.id}/commands/`, download: "shares.sh" }, "Download");
  const title = viewer.writesBack ? "Apply runs these in Slurm. " : "Write-back is off, so run these in Slurm yourself. ";
  return h("div", {}, h("h3", {}, title, download), h("pre", { id: "commands", tabIndex: 0 }, commands.slice(0, CHANGES_LISTED).join("\n")));
}

function section(id, count, noun, heading, rows) {
  const shown = count > rows.length ? `; these ${rows.length} the most` : "";
  return h(
    "div",
    { id },
    h("h3", {}, count ? `${counted(count, noun)} would move${shown}` : `No ${noun} would move`),
    count > 0 && h("div", { className: "limited", tabIndex: 0 }, table([heading, "Now", "Then", "Move"], rows)),
  );
}

const finish = (method, route) => () =>
  attempt(() =>
    inTurn(async () => {
      try {
        const undone = (await api(method, `drafts/${draft.id}/${route}`))?.not_taken;
        if (undone?.length) throw new Error(undone.join("\n"));
      } finally {
        await reload();
      }
    }),
  );

byId("apply").onclick = finish("POST", "apply/");
byId("discard").onclick = finish("DELETE", "");

if (byId("import")) {
  byId("import").onclick = () => byId("file").click();
  byId("file").onchange = ({ target }) => {
    const upload = new FormData();
    upload.append("file", target.files[0]);
    target.value = "";
    attempt(async () => {
      const { changes } = await send("upload/", upload);
      if (changes.length === 0) throw new Error("The tree already matches that file.");
    });
  };
}

subscribe("tree", () => inTurn(reload));
on("ranks", throttled(preview, 5000));

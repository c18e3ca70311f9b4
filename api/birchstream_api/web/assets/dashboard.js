// The dashboard's entry point. Lists and clusters are polled apart, so a slow clustering holds up nothing else.

import { RateMeter, drawEvents, drawRate, drawSizes, layOutActivity } from "./activity.js";
import { Poller, Refusal, call, hasAccess, signIn } from "./api.js";
import { onSchemeChange } from "./colours.js";
import { Controls } from "./controls.js";
import { byId, element, fill, onPress } from "./dom.js";
import { drawJobs } from "./jobs.js";
import { Panels, silhouetteFigure, tiles } from "./panels.js";
import { Watch } from "./watch.js";
import { copyCommand, drawWelcome } from "./welcome.js";
import { amount, compact, counted, recipe } from "./wording.js";

const UNCHANGED = Symbol("unchanged");

let [isAllowed, isPaused] = [false, false];
// Whether the user waits for an answer, which even a paused page then fetches.
let isAsked = false;
let streams = [];
let meters = new Map();
let watch = null;

const panels = new Panels(askAgain);
const controls = new Controls(askAgain);
const lists = new Poller(() => explaining("outage", readLists));
const clusters = new Poller(() => explaining("failure", readClusters));

const chosenStream = () => streams.find(({ name }) => `#${name}` === location.hash) ?? streams[0];

async function readLists() {
  try {
    isAllowed ||= await hasAccess();
    byId("sign-in").hidden = isAllowed;
    // The answer may wait behind a redraw, so the counts are dated by the question.
    const askedAt = Date.now() / 1000;
    const [listed, jobs] = isAllowed ? await Promise.all([call("streams"), call("jobs")]) : [];
    // A stream whose version went back was deleted and made again.
    const again = listed?.streams.find(({ name }) => name === watch?.name);
    if (again && again.version < chosenStream().version) watch = null;
    streams = listed?.streams ?? [];
    meters = new Map(streams.map(({ name }) => [name, meters.get(name) ?? new RateMeter()]));
    for (const { name, rows } of streams) meters.get(name).record(rows, askedAt);
    drawJobs(jobs ?? { jobs: [], enabled: false });
    drawStatus(!isAllowed ? "Locked" : isPaused ? "Paused" : "Live");
    drawStreams();
  } catch (error) {
    drawStatus("Offline");
    if (error.status === 401) isAllowed = false;
    throw error;
  }
}

async function readClusters() {
  const [stream, watched] = [streams.find(({ name }) => name === watch?.name), watch];
  if (stream?.damage) throw new Refusal(503, stream.damage);
  if (!stream?.rows || (isPaused && !isAsked)) return UNCHANGED;
  const [x, y] = panels.map.axes.chosen.map((axis) => (/^\d+$/.test(axis) ? axis : ""));
  isAsked = false;
  try {
    if (!(await watched.refresh(stream, controls.changes, { x, y })) || watched !== watch) return UNCHANGED;
    drawClusters();
  } finally {
    byId("live").ariaBusy = String(isAsked);
  }
}

/** Run `work`, and show why it failed in the element with this id, until it succeeds. */
async function explaining(id, work) {
  try {
    if ((await work()) !== UNCHANGED) byId(id).hidden = true;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    fill(byId(id), error.message);
    // An outage is announced once.
    byId(id).hidden = id !== "outage" && !error.status;
  }
}

function askAgain() {
  isAsked = true;
  byId("live").ariaBusy = "true";
  clusters.now();
}

function drawStatus(status) {
  byId("status").className = status.toLowerCase();
  fill(byId("status"), status);
}

function drawStreams() {
  const stream = chosenStream();
  const link = ({ name, rows, damage }) => {
    const rate = meters.get(name).latest;
    const state = damage
      ? "Damaged"
      : `${compact(rows)} ${rows === 1 ? "row" : "rows"}${rate ? ` · ${compact(rate)}/s` : ""}`;
    const attributes = { href: `#${name}`, "aria-current": name === stream.name && "page" };
    return element("a", attributes, element("span.name", name), element("span.note", state));
  };
  fill(byId("streams"), stream ? streams.map(link) : isAllowed && element("p.note", "None yet"));
  const isEmpty = !stream?.rows && !stream?.damage;
  byId("welcome").hidden = !(isAllowed && isEmpty);
  byId("stream").hidden = isEmpty;
  if (isEmpty) {
    watch = null;
    drawWelcome(stream);
    return;
  }
  controls.follow(stream.settings);
  if (stream.name !== watch?.name) startWatching(stream);
  if (watch.view && !isPaused) drawIntake();
}

function startWatching({ name, damage }) {
  watch = new Watch(name);
  // Otherwise a new stream that sorts first would take over the page.
  history.replaceState(null, "", `#${name}`);
  document.title = `${name} · birchstream`;
  fill(byId("title"), name);
  fill(byId("recipe"), damage ? "Damaged" : "Clustering…");
  byId("live").hidden = byId("failure").hidden = true;
  panels.forget();
  controls.discard();
  askAgain();
}

function drawIntake() {
  const [{ rows, skipped_rows: skipped }, { result }] = [chosenStream(), watch.view];
  const meter = meters.get(watch.name);
  const figures = [
    ["Rows", amount(rows), skipped > 0 && `${amount(skipped)} skipped`],
    ["Ingest rate", meter.latest === undefined ? "–" : amount(meter.latest), "rows a second"],
    ["Clusters", amount(result.k), `from ${counted(result.entries, "entry", "entries")}`],
    silhouetteFigure(result),
  ];
  fill(byId("figures"), tiles(figures));
  drawRate(meter);
}

function drawClusters() {
  byId("live").hidden = !watch.view;
  if (!watch.view) {
    fill(byId("recipe"), "No row has any weight left. Post some more.");
    return;
  }
  const { view, history, events } = watch;
  const { half_life_rows: rows, half_life_seconds: seconds } = chosenStream().settings;
  const halfLife = rows ? counted(rows, "row") : seconds && counted(seconds, "second");
  fill(byId("recipe"), recipe(view.result), halfLife ? ` · half-life ${halfLife}` : null);
  drawIntake();
  panels.show(view, controls.isPreview ? [] : history);
  drawSizes(history, Boolean(halfLife));
  drawEvents(events);
}

async function applyChanges() {
  const saved = await call(watch.path, { method: "PUT", body: controls.changes });
  streams = streams.map((stream) => (stream.name === saved.name ? saved : stream));
  controls.follow(saved.settings);
  discardChanges();
}

function discardChanges() {
  controls.discard();
  askAgain();
}

layOutActivity();
onSchemeChange(() => watch?.view && drawClusters());
addEventListener("hashchange", drawStreams);
onPress("cancel", async (id) => {
  await explaining("outage", () => call(`jobs/${id}`, { method: "DELETE" }));
  lists.now();
});
byId("to-jobs").addEventListener("click", () => byId("job-panel").scrollIntoView({ behavior: "smooth" }));
byId("copy").addEventListener("click", copyCommand);
byId("discard").addEventListener("click", discardChanges);
byId("save").addEventListener("click", () => explaining("failure", applyChanges));
byId("pause").addEventListener("click", () => {
  isPaused = !isPaused;
  fill(byId("pause"), isPaused ? "Resume" : "Pause");
  lists.now();
});
byId("sign-in").addEventListener("submit", async (event) => {
  event.preventDefault();
  await explaining("outage", async () => (byId("refusal").hidden = await signIn(byId("token").value.trim())));
  lists.now();
});

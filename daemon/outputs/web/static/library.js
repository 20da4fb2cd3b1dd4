// The library panel: a paged search, the indexing's progress and failures, and the dialog that edits a learned track.

import { fetchJson, getErrorText } from "./api.js";
import { createElement, createTrackRow, formatCount, getElement, setText, watchVisibility } from "./dom.js";
import { formatIndexingProgress } from "./health.js";

const SEARCH_DELAY_MS = 150; // after the last keystroke

let page = { offset: 0, page_size: 0 };
let latestRequestId = 0;
let searchTimer;
let libraryVersion = null;
let indexingVersion = null;
let isIndexing = false;
let editedTrack = null;

// The first search makes the daemon read every track, which a display that shows only the dashboard must not cause.
const invalidatePage = watchVisibility("library-panel", () => loadPage(page.offset));
const invalidateFailures = watchVisibility("library-panel", loadFailures);

export function renderLibraryState({ health }) {
  const progress = health.indexing_progress;
  getElement("indexing").hidden = !health.indexing;
  setText("indexing-text", formatIndexingProgress(health));
  if (progress?.total) getElement("indexing-progress").value = progress.done / progress.total;
  else getElement("indexing-progress").removeAttribute("value");

  const newIndexingVersion = JSON.stringify([health.indexing, progress, health.warnings]);
  if (newIndexingVersion !== indexingVersion) invalidateFailures();
  indexingVersion = newIndexingVersion;
  // The list is not reloaded for each batch that the indexing commits.
  const newLibraryVersion = health.indexing ? "indexing" : health.tracks;
  if (newLibraryVersion !== libraryVersion) invalidatePage();
  libraryVersion = newLibraryVersion;
  isIndexing = health.indexing;
}

/** Make the next state reload the panel, since the daemon may have restarted. */
export function resetLibraryState() {
  libraryVersion = null;
  indexingVersion = null;
  getElement("indexing").hidden = true;
}

export function reloadLibrary() {
  invalidatePage();
}

/** Fetch and render one page. The response to a superseded request is discarded. */
async function loadPage(offset) {
  const requestId = ++latestRequestId;
  const search = getElement("library-search").value.trim();
  const learned = getElement("library-learned").checked;
  let newPage = { rows: [], total: 0, offset: 0, page_size: 0 };
  let status;
  try {
    newPage = await fetchJson(`library?${new URLSearchParams({ search, learned, offset })}`);
    status = formatPageStatus(newPage, search, learned);
  } catch (error) {
    status = getErrorText(error);
  }
  if (requestId !== latestRequestId) return;
  if (offset && offset >= newPage.total && newPage.page_size) return loadPage(Math.max(0, offset - newPage.page_size));
  if (newPage.offset !== page.offset) getElement("library").scrollTop = 0;
  page = newPage;
  getElement("library").replaceChildren(...page.rows.map(createLibraryRow));
  setText("library-status", status);
  getElement("library-pages").hidden = page.total <= page.page_size;
  getElement("library-previous").disabled = page.offset === 0;
  getElement("library-next").disabled = page.offset + page.page_size >= page.total;
}

function formatPageStatus({ total, offset, page_size: pageSize }, search, isLearnedOnly) {
  if (total > pageSize) {
    const [first, last] = [offset + 1, Math.min(total, offset + pageSize)].map((number) => number.toLocaleString());
    return `${first} to ${last} of ${formatCount(total, "track")}`;
  }
  if (total) return formatCount(total, "track");
  if (search) return "No track matches.";
  if (isLearnedOnly) return "Nothing has been learned yet.";
  return isIndexing ? "No track has been added yet." : "There are no tracks.";
}

function createLibraryRow({ track, learned: isLearned }) {
  const row = createTrackRow(track);
  if (isLearned) {
    const button = createElement("button", "", "Edit");
    button.setAttribute("aria-label", `Edit ${track.title}`);
    button.addEventListener("click", () => openEditor(track));
    row.lastChild.before(button);
  }
  return row;
}

async function loadFailures() {
  const response = await fetchJson("failures").catch(() => null); // the list reports a lost connection
  if (!response) return;
  const { failures, total } = response;
  const listedNote = total > failures.length ? ` (${failures.length} are listed)` : "";
  getElement("failures-details").hidden = total === 0;
  setText("failures-summary", `${formatCount(total, "file")} could not be added${listedNote}`);
  getElement("failures").replaceChildren(
    ...failures.map(({ file, problem }) => createElement("li", "", file, createElement("span", "subtitle", problem))),
  );
}

function openEditor(track) {
  editedTrack = track;
  const form = getElement("editor-form");
  for (const name of ["title", "artist", "album"]) form.elements[name].value = track[name] ?? "";
  const isRecord = track.kind === "music" && track.album !== null;
  getElement("editor-record-label").hidden = !isRecord;
  getElement("editor-record").checked = false;
  setText("editor-message", "");
  getElement("editor").showModal();
}

function submitRename(event) {
  event.preventDefault();
  sendChange({ method: "POST", body: new FormData(event.target) });
}

function confirmRemoval() {
  const subject = getElement("editor-record").checked ? `all tracks of ${editedTrack.album}` : editedTrack.title;
  if (confirm(`Remove ${subject}? This cannot be undone.`)) sendChange({ method: "DELETE" });
}

async function sendChange(options) {
  const query = new URLSearchParams({ record: getElement("editor-record").checked });
  const request = fetchJson(`library/${encodeURIComponent(editedTrack.id)}?${query}`, options);
  getElement("editor-fields").disabled = true;
  setText("editor-message", "Saving…");
  try {
    await request;
    await loadPage(page.offset);
    getElement("editor").close();
  } catch (error) {
    setText("editor-message", getErrorText(error));
    if (!getElement("editor").open) getElement("editor").showModal();
  } finally {
    getElement("editor-fields").disabled = false;
  }
}

getElement("library-search").addEventListener("input", () => {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(() => loadPage(0), SEARCH_DELAY_MS);
});
getElement("library-learned").addEventListener("change", () => loadPage(0));
getElement("library-previous").addEventListener("click", () => loadPage(Math.max(0, page.offset - page.page_size)));
getElement("library-next").addEventListener("click", () => loadPage(page.offset + page.page_size));
getElement("editor-form").addEventListener("submit", submitRename);
getElement("editor-remove").addEventListener("click", confirmRemoval);
getElement("editor-close").addEventListener("click", () => getElement("editor").close());

// The panel that learns a sound or a record's side. The daemon holds the session, so it survives a reload of the page.

import { MAX_AUDIO_BYTES, MAX_IMAGE_BYTES, checkFileSize, fetchJson, getErrorText, withRoom } from "./api.js";
import { createTrackRow, getElement, setText } from "./dom.js";
import { reloadLibrary } from "./library.js";

const POLL_INTERVAL_MS = 500;
const STAGE_TEXTS = {
  preparing: "Preparing…",
  measuring: "Measuring the room. Keep quiet for a moment.",
  waiting: "Now play it.",
  recording: "Recording. It ends by itself once the room is quiet.",
  storing: "Storing its fingerprint…",
  done: "Learned:",
  cancelled: "Cancelled. Nothing was learned.",
};

const form = getElement("learning-form");
let room = null; // the room that the page shows
let isActive = false;
let isSynchronized = false;
let latestRequestId = 0;
let pollTimer;

export function renderLearningState({ room: name, on: isSwitchOn }) {
  room = { name, isSwitchOn };
  renderForm();
  if (!isSynchronized) requestStatus("learning");
  isSynchronized = true;
}

/** Make the next state fetch the session, which may have ended meanwhile. */
export function resetLearningState() {
  isSynchronized = false;
}

function renderForm() {
  const isMusic = form.elements.music.value === "true";
  const isUpload = getElement("learning-source-file").checked;
  setFieldsEnabled("learning-record-fields", isMusic);
  setFieldsEnabled("learning-file-fields", isUpload);
  form.elements.tracks.disabled = form.elements.no_split.checked;
  form.elements.title.placeholder = isMusic ? "Kind of Blue, side A" : "Doorbell";
  const isBlocked = !isUpload && !room?.isSwitchOn;
  getElement("learning-start").disabled = isBlocked;
  if (isUpload) setText("learning-start", "Learn the file");
  else setText("learning-start", isBlocked ? "The microphone is off" : `Record in ${room.name}`);
}

/** A disabled fieldset is neither validated nor submitted. */
function setFieldsEnabled(id, isEnabled) {
  getElement(id).hidden = getElement(id).disabled = !isEnabled;
}

async function submitForm(event) {
  event.preventDefault();
  const body = new FormData(form);
  body.delete("source");
  try {
    checkFileSize(body.get("audio"), MAX_AUDIO_BYTES);
    checkFileSize(body.get("cover"), MAX_IMAGE_BYTES);
    form.hidden = true;
    renderMessage(body.has("audio") ? "Uploading…" : STAGE_TEXTS.preparing, "");
    const status = await fetchJson(withRoom("learning", room.name), { method: "POST", body });
    latestRequestId++;
    renderStatus(status);
  } catch (error) {
    form.hidden = false;
    renderMessage("", getErrorText(error));
  }
}

/** Send a request whose response is the session's status. The response to a superseded request is discarded. */
async function requestStatus(path, method = "GET") {
  const requestId = ++latestRequestId;
  const status = await fetchJson(path, { method }).catch(() => null);
  if (requestId !== latestRequestId) return;
  if (status) renderStatus(status);
  else if (isActive) schedulePoll();
}

function schedulePoll() {
  clearTimeout(pollTimer);
  pollTimer = setTimeout(() => requestStatus("learning"), POLL_INTERVAL_MS);
}

function renderStatus({ stage, title, active, tracks, message }) {
  const hasEnded = isActive && !active;
  isActive = active;
  const stageText = STAGE_TEXTS[stage] ?? "";
  const wasInterrupted = hasEnded && stage === "idle";
  renderMessage(
    active ? `${title}: ${stageText}` : stageText,
    wasInterrupted ? "Earmark restarted before the learning ended." : message,
  );
  getElement("learned-tracks").replaceChildren(...tracks.map(createTrackRow));
  form.hidden = active;
  getElement("learning-stop").hidden = stage !== "recording";
  getElement("learning-cancel").hidden = !active || stage === "storing";
  if (active) schedulePoll();
  if (hasEnded && stage === "done") {
    form.reset();
    renderForm();
    reloadLibrary();
  }
}

function renderMessage(stageText, problem) {
  setText("learning-stage", stageText);
  setText("learning-message", problem);
  getElement("learned-tracks").replaceChildren();
}

form.addEventListener("change", renderForm);
form.addEventListener("submit", submitForm);
getElement("learning-stop").addEventListener("click", () => requestStatus("learning/stop", "POST"));
getElement("learning-cancel").addEventListener("click", () => requestStatus("learning", "DELETE"));

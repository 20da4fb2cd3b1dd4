// Entry point: dispatches feed messages to the panels, and handles the privacy switch and the login form.

import {
  getSelectedRoom,
  getToken,
  selectRoom,
  setFragmentParameter,
  setPrivacySwitch,
  subscribeToFeed,
} from "./api.js";
import { getElement, setText } from "./dom.js";
import { clearHealth, formatIndexingProgress, renderHealth } from "./health.js";
import { loadHistory, setHistoryEnabled, setRoomNamesVisible } from "./history.js";
import "./identification.js";
import { renderLearningState, resetLearningState } from "./learning.js";
import { renderLibraryState, resetLibraryState } from "./library.js";
import { renderNowPlaying } from "./now_playing.js";
import { disableRooms, renderRooms } from "./rooms.js";
import { appendSpectrogramColumn, clearSpectrogram } from "./spectrogram.js";
import { reloadStatistics } from "./statistics.js";
import { renderStreams } from "./streams.js";

const HISTORY_WRITE_DELAY_MS = 500; // time allowed for the daemon to store a play that has just stopped
const HTTP_UNAUTHORIZED = 401;
const HTTP_FORBIDDEN = 403;
const HTTP_NOT_FOUND = 404;

let renderedRoom = null;
let lastStopCount = null; // null until a connection delivers its first state

function handleMessage({ state, glimpse: spectrogramColumn }) {
  if (state) renderState(state);
  else appendSpectrogramColumn(spectrogramColumn);
}

function renderState(state) {
  setLoginRequired(false);
  setText("connection-status", "");
  renderedRoom = state.room;
  setText("room", state.room);
  renderRooms(state.rooms, state.room, renderDisconnected);
  getElement("switch").disabled = false;
  getElement("switch").setAttribute("aria-checked", state.on);
  renderNowPlaying(state.playing, getIdleText(state));
  setText("hint", state.playing ? "" : getHintText(state));
  renderStreams(state.streams);
  renderHealth(state);
  renderLibraryState(state);
  renderLearningState(state);
  setHistoryEnabled(state.history);
  getElement("statistics-panel").hidden = !state.history;
  setRoomNamesVisible(state.rooms.length > 1);
  if (state.health.microphone !== "listening") clearSpectrogram();
  if (state.stops !== lastStopCount) setTimeout(reloadPlays, lastStopCount === null ? 0 : HISTORY_WRITE_DELAY_MS);
  lastStopCount = state.stops;
}

function reloadPlays() {
  loadHistory();
  reloadStatistics();
}

function getIdleText({ on: isSwitchOn, health }) {
  if (!isSwitchOn) return "The microphone is off";
  if (health.microphone === "unavailable") return "No microphone";
  if (!health.tracks && !health.shards) return health.indexing ? "Adding your music…" : "The library is empty";
  return "Listening…";
}

/** Return the explanation or next step below the idle text. */
function getHintText({ on: isSwitchOn, health }) {
  if (!isSwitchOn) return "";
  if (health.microphone === "unavailable") return health.problem;
  if (health.indexing) return formatIndexingProgress(health);
  if (health.tracks || health.shards) return "";
  return "To add your music, run this on the machine that listens: earmark add ~/Music";
}

/** Clear the live panels, since the last state may be stale. `error` is undefined if the feed ended normally. */
function renderDisconnected(error) {
  if (error?.status === HTTP_NOT_FOUND && getSelectedRoom() !== null) selectRoom(null); // it was renamed or deleted
  const isUnauthorized = error?.status === HTTP_UNAUTHORIZED;
  setLoginRequired(isUnauthorized);
  setText("login-error", isUnauthorized && getToken() ? "This token is wrong." : "");
  setText("connection-status", error?.status ? "" : "Reconnecting…");
  setText("hint", error?.status ? error.message : "");
  getElement("switch").disabled = true;
  renderNowPlaying(null, error?.status === HTTP_FORBIDDEN ? "No access" : "No connection");
  disableRooms();
  clearHealth();
  resetLibraryState();
  resetLearningState();
  renderStreams([]);
  clearSpectrogram();
  lastStopCount = null;
}

function setLoginRequired(isRequired) {
  document.body.classList.toggle("login-required", isRequired);
  getElement("login").hidden = !isRequired;
}

function togglePrivacySwitch() {
  const isOn = getElement("switch").getAttribute("aria-checked") === "true";
  setPrivacySwitch(renderedRoom, !isOn).catch(renderDisconnected);
}

function submitToken(event) {
  event.preventDefault();
  setFragmentParameter("token", getElement("token").value.trim());
}

getElement("switch").addEventListener("click", togglePrivacySwitch);
getElement("login").addEventListener("submit", submitToken);
subscribeToFeed(handleMessage, renderDisconnected);

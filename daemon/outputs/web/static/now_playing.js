// The current track, with its cover, position and lyrics.
// Between two state messages the position is extrapolated on the monotonic clock.

import { fetchApi, withRoom } from "./api.js";
import { createElement, formatDuration, getElement, joinFields, setText } from "./dom.js";

const EMPTY_LYRICS = { lines: [], times: [] };
const CURRENT_LINE_HEIGHT_RATIO = 0.42; // center of the current line, as a fraction of the lyrics' height from the top
const TIMER_MARGIN_MS = 1; // makes the timer fire after the position that it waits for, not just before

let playback = null; // `playing` of the latest state
let playbackReceivedAtMs = 0;
let positionTimer;
let renderedCoverKey = null;
let renderedLyricsJson = null;
let currentLine = null; // the highlighted <li>

/** Render `newPlayback`, or `idleText` in place of a title if it is null. */
export function renderNowPlaying(newPlayback, idleText) {
  playback = newPlayback;
  playbackReceivedAtMs = performance.now();
  const track = playback?.track;
  getElement("now-playing").classList.toggle("idle", !track);
  setText("title", track?.title ?? idleText);
  setText("artist", track?.artist);
  setText("album", track?.album);
  setText("duration", track && formatDuration(track.duration));
  document.title = track ? joinFields(track.title, track.artist) : "Earmark";
  loadCover(playback?.cover ?? null);
  renderLyrics(playback?.lyrics ?? EMPTY_LYRICS);
  updatePosition();
}

async function loadCover(coverKey) {
  if (coverKey === renderedCoverKey) return;
  renderedCoverKey = coverKey;
  const imageBlob = coverKey && (await fetchCover());
  if (coverKey !== renderedCoverKey) return; // superseded during the request
  if (!imageBlob) renderedCoverKey = null; // the next state retries the request
  URL.revokeObjectURL(getElement("cover").src);
  if (imageBlob) getElement("cover").src = getElement("backdrop").src = URL.createObjectURL(imageBlob);
  setCoverVisible(Boolean(imageBlob));
}

/** The placeholder is an element of its own, because it cannot be loaded again while the daemon is unreachable. */
function setCoverVisible(isVisible) {
  getElement("cover").hidden = !isVisible;
  getElement("backdrop").hidden = !isVisible;
  getElement("cover-placeholder").hidden = isVisible;
}

/** Resolve to the current cover as a Blob, or to null if the request fails. */
async function fetchCover() {
  try {
    const response = await fetchApi(withRoom("cover"));
    return await response.blob();
  } catch {
    return null;
  }
}

function renderLyrics(lyrics) {
  const lyricsJson = JSON.stringify(lyrics);
  if (lyricsJson === renderedLyricsJson) return;
  renderedLyricsJson = lyricsJson;
  currentLine = null;
  const lyricsList = getElement("lyrics");
  lyricsList.replaceChildren(...lyrics.lines.map(createLyricLine));
  lyricsList.classList.toggle("timed", lyrics.times.length > 0);
  lyricsList.scrollTo({ top: 0, behavior: "instant" });
}

function createLyricLine(text) {
  const line = createElement("li", "", text);
  line.dir = "auto";
  return line;
}

/** Render the extrapolated position, and schedule an update for the next line or whole second, whichever is first. */
function updatePosition() {
  clearTimeout(positionTimer);
  if (!playback) return;
  const { track, speed, lyrics } = playback;
  const elapsedS = (performance.now() - playbackReceivedAtMs) / 1000;
  const positionS = playback.position + speed * elapsedS;
  const startedLineCount = lyrics.times.filter((startS) => startS <= positionS).length;
  setText("elapsed", formatDuration(Math.min(positionS, track.duration)));
  getElement("progress").value = positionS / (track.duration || 1);
  highlightLine(getElement("lyrics").children[startedLineCount - 1] ?? null);

  const nextPositionS = Math.min(lyrics.times[startedLineCount] ?? Infinity, Math.floor(positionS) + 1);
  positionTimer = setTimeout(updatePosition, (1000 * (nextPositionS - positionS)) / speed + TIMER_MARGIN_MS);
}

function highlightLine(line) {
  if (line === currentLine) return;
  currentLine?.removeAttribute("aria-current");
  line?.setAttribute("aria-current", "true");
  currentLine = line;
  scrollToCurrentLine();
}

function scrollToCurrentLine() {
  const lyricsList = getElement("lyrics");
  let top = 0;
  if (currentLine) {
    const lineCenterPx = currentLine.offsetTop + currentLine.offsetHeight / 2;
    top = lineCenterPx - CURRENT_LINE_HEIGHT_RATIO * lyricsList.clientHeight;
  }
  lyricsList.scrollTo({ top });
}

new ResizeObserver(scrollToCurrentLine).observe(getElement("lyrics"));
getElement("cover").addEventListener("error", () => setCoverVisible(false));

// The history panel and its search field.

import { fetchApi, getErrorText } from "./api.js";
import { createElement, formatDuration, getElement, joinFields, setText } from "./dom.js";

const START_TIME_FORMAT = new Intl.DateTimeFormat(undefined, {
  year: "numeric",
  month: "short",
  day: "numeric",
  hour: "numeric",
  minute: "2-digit",
});

let isHistoryEnabled = true;
let areRoomNamesVisible = false;
let latestRequestId = 0;
let nextOffset = null; // null if the list ends with the oldest match

export function setHistoryEnabled(isEnabled) {
  isHistoryEnabled = isEnabled;
}

export function setRoomNamesVisible(areVisible) {
  areRoomNamesVisible = areVisible;
}

/** Fetch and render the matching plays from `offset` on. The response to a superseded request is discarded. */
export async function loadHistory(offset = 0) {
  const requestId = ++latestRequestId;
  const query = getElement("search").value.trim();
  let plays = [];
  let placeholder = getPlaceholderText(query);
  let response;
  try {
    response = await fetchApi(`history?${new URLSearchParams({ search: query, offset })}`);
    plays = await response.json();
  } catch (error) {
    placeholder = getErrorText(error);
  }
  if (requestId !== latestRequestId) return;
  if (!offset) getElement("history").replaceChildren();
  getElement("history").append(...plays.map(createPlayRow));
  getElement("history-placeholder").hidden = plays.length > 0;
  setText("history-placeholder", placeholder);
  nextOffset = response?.headers.get("X-Next-Offset") ?? null;
  getElement("history-more").hidden = nextOffset === null;
  setText("history-more", `Showing the latest ${nextOffset} plays. Show more`);
}

function getPlaceholderText(query) {
  if (!isHistoryEnabled) return "The history is turned off.";
  return query ? "No play matches." : "Nothing has played yet.";
}

function createPlayRow(play) {
  const startTime = createElement("time", "", START_TIME_FORMAT.format(new Date(play.time)));
  const title = createElement("b", "", play.title);
  const details = joinFields(play.artist, play.album, areRoomNamesVisible && play.room);
  const subtitle = createElement("span", "subtitle", details);
  const duration = createElement("span", "played-duration", formatDuration(play.heard));
  return createElement("li", "", startTime, createElement("div", "", title, subtitle), duration);
}

getElement("search").addEventListener("input", () => loadHistory());
getElement("history-more").addEventListener("click", () => loadHistory(Number(nextOffset)));

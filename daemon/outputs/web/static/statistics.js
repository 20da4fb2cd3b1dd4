// The statistics panel.

import { fetchJson, getErrorText } from "./api.js";
import { createElement, formatCount, getElement, joinFields, setText, watchVisibility } from "./dom.js";

const RANKING_NAMES = ["artists", "tracks", "sounds"];

let latestRequestId = 0;

export const reloadStatistics = watchVisibility("statistics-panel", loadStatistics);

async function loadStatistics() {
  const requestId = ++latestRequestId;
  let statistics = {};
  let summary;
  try {
    statistics = await fetchJson(`statistics?days=${getElement("statistics-days").value}`);
    summary = formatSummary(statistics);
  } catch (error) {
    summary = getErrorText(error);
  }
  if (requestId !== latestRequestId) return;
  setText("statistics-summary", summary);
  for (const name of RANKING_NAMES) {
    const entries = statistics[name] ?? [];
    const list = getElement(`top-${name}`);
    list.parentElement.hidden = entries.length === 0;
    list.replaceChildren(...entries.map((entry) => createRankingRow(entry, entries[0].plays)));
  }
}

function formatSummary({ plays: playCount, heard: playedDurationS }) {
  if (!playCount) return "No music has played in this period.";
  const totalMinutes = Math.round(playedDurationS / 60);
  const hours = Math.floor(totalMinutes / 60);
  return `${formatCount(playCount, "play")}, ${hours ? `${hours.toLocaleString()} h ` : ""}${totalMinutes % 60} min`;
}

function createRankingRow({ name, artist, plays: playCount }, maxPlayCount) {
  const bar = Object.assign(createElement("progress", "music"), { max: maxPlayCount, value: playCount });
  bar.setAttribute("aria-hidden", "true");
  const count = createElement("span", "", playCount.toLocaleString());
  return createElement("li", "", createElement("b", "", joinFields(name, artist)), count, bar);
}

getElement("statistics-days").addEventListener("change", loadStatistics);

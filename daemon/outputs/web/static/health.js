// The health panel.

import { createElement, formatCount, formatDuration, getElement, joinFields } from "./dom.js";

const SECONDS_PER_DAY = 86400;
const MIN_UPTIME_IN_DAYS_S = 2 * SECONDS_PER_DAY; // a shorter uptime is shown as H:MM:SS

export function renderHealth({ health, device, library_bytes: libraryBytes, uptime: uptimeS, version }) {
  const trackCount = formatCount(health.tracks, "track");
  const librarySize = `${(libraryBytes / 1e6).toFixed(1)} MB`;
  const valuesByLabel = {
    Microphone: joinFields(health.microphone, device),
    Library: joinFields(trackCount, librarySize, health.indexing && formatIndexingProgress(health)),
    Overruns: health.overruns,
    "Running for": formatUptime(uptimeS),
    Version: version,
  };
  getElement("health").replaceChildren(...Object.entries(valuesByLabel).flatMap(createDefinition));

  const warnings = [health.problem, ...health.warnings].filter(Boolean);
  getElement("warnings").replaceChildren(...warnings.map((warning) => createElement("li", "", warning)));
}

export function clearHealth() {
  getElement("health").replaceChildren(...createDefinition(["Microphone", "unknown (no connection)"]));
  getElement("warnings").replaceChildren();
}

export function formatIndexingProgress({ indexing_progress: progress }) {
  if (!progress) return "Scanning the music…";
  return `Adding music: ${progress.done.toLocaleString()} of ${progress.total.toLocaleString()} files`;
}

function createDefinition([label, value]) {
  return [createElement("dt", "", label), createElement("dd", "", value)];
}

function formatUptime(uptimeS) {
  return uptimeS < MIN_UPTIME_IN_DAYS_S ? formatDuration(uptimeS) : `${Math.floor(uptimeS / SECONDS_PER_DAY)} days`;
}

// The separated streams: a level meter for each, and a polar plot of their directions of arrival.

import { createElement, getElement, joinFields } from "./dom.js";

const METER_FLOOR_DB = -70;
const MIN_METER_VALUE = 0.05; // keeps a quiet stream's meter visible
const LABELS_BY_KIND = { music: "Music", speech: "Speech", other: "Other sound" };

// Marker geometry, in percent of the plot's width.
const PLOT_CENTER_PERCENT = 50;
const PLOT_RADIUS_PERCENT = 40;
const MIN_MARKER_SIZE_PERCENT = 8;
const MARKER_SIZE_RANGE_PERCENT = 16;

export function renderStreams(streams) {
  const localizedStreams = streams.filter(hasDirection);
  getElement("sources").hidden = !streams.length;
  getElement("direction-plot").hidden = !localizedStreams.length;
  getElement("direction-plot").replaceChildren(...localizedStreams.map(createDirectionMarker));
  getElement("streams").replaceChildren(...streams.map(createStreamRow));
}

function hasDirection(stream) {
  return stream.direction_deg !== null;
}

/** Map the stream's level linearly from METER_FLOOR_DB..0 dBFS onto 0..1. */
function computeMeterValue(stream) {
  return Math.min(1, Math.max(MIN_METER_VALUE, 1 - stream.level_db / METER_FLOOR_DB));
}

function createDirectionMarker(stream) {
  const marker = createElement("i", stream.kind);
  const azimuthRad = (stream.direction_deg * Math.PI) / 180;
  marker.style.left = `${PLOT_CENTER_PERCENT + PLOT_RADIUS_PERCENT * Math.cos(azimuthRad)}%`;
  marker.style.top = `${PLOT_CENTER_PERCENT - PLOT_RADIUS_PERCENT * Math.sin(azimuthRad)}%`;
  marker.style.width = `${MIN_MARKER_SIZE_PERCENT + MARKER_SIZE_RANGE_PERCENT * computeMeterValue(stream)}%`;
  return marker;
}

function createStreamRow(stream) {
  const label = createElement("b", "", stream.track?.title ?? LABELS_BY_KIND[stream.kind]);
  const directionText = hasDirection(stream) && `${stream.direction_deg}°`;
  const measurements = createElement("span", "", joinFields(directionText, `${Math.round(stream.level_db)} dB`));
  const meter = createElement("progress", "");
  meter.value = computeMeterValue(stream);
  return createElement("li", stream.kind, label, measurements, meter);
}

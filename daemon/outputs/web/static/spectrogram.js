// The scrolling spectrogram of the microphone signal, with the peaks that match the current track.
// A column is { at: end time in s, levels_db: from the lowest band up, peaks: [time in s, height from 0 to 1][] }.

import { getElement } from "./dom.js";

const VISIBLE_DURATION_S = 45;
const COLUMN_DURATION_S = 0.5;
const COLUMN_COUNT = VISIBLE_DURATION_S / COLUMN_DURATION_S;
const DYNAMIC_RANGE_DB = 42; // below the highest visible level, so that the microphone's gain does not matter
const MIN_REFERENCE_LEVEL_DB = -100; // keeps digital silence dark
const PEAK_COLOR = "#ffb454";
const PEAK_RADIUS_RATIO = 1 / 130; // of the canvas height
const BYTES_PER_PIXEL = 4;

const heatmapCanvas = document.createElement("canvas"); // one pixel per column and band
let columns = [];

export function appendSpectrogramColumn(newColumn) {
  const isVisible = (column) => newColumn.at - VISIBLE_DURATION_S < column.at && column.at < newColumn.at;
  columns = [...columns.filter(isVisible), newColumn].slice(-COLUMN_COUNT);
  if (!document.hidden) drawSpectrogram();
}

export function clearSpectrogram() {
  columns = [];
  drawSpectrogram();
}

function drawSpectrogram() {
  const canvas = getElement("spectrogram");
  const width = canvas.clientWidth * devicePixelRatio;
  const height = canvas.clientHeight * devicePixelRatio;
  Object.assign(canvas, { width, height }); // also clears the canvas
  if (!columns.length) return;
  const context = canvas.getContext("2d");
  drawHeatmap();
  context.drawImage(heatmapCanvas, 0, 0, width, height);
  drawMatchedPeaks(context, width, height);
}

function drawHeatmap() {
  const bandCount = columns[0].levels_db.length;
  const columnMaximaDb = columns.map((column) => Math.max(...column.levels_db));
  const referenceLevelDb = Math.max(MIN_REFERENCE_LEVEL_DB, ...columnMaximaDb);
  const image = new ImageData(COLUMN_COUNT, bandCount);
  for (const [columnIndex, column] of columns.entries()) {
    const x = COLUMN_COUNT - columns.length + columnIndex;
    for (const [bandIndex, levelDb] of column.levels_db.entries()) {
      const y = bandCount - 1 - bandIndex;
      const intensity = Math.max(0, 1 + (levelDb - referenceLevelDb) / DYNAMIC_RANGE_DB);
      image.data.set(mapIntensityToRgba(intensity), BYTES_PER_PIXEL * (y * COLUMN_COUNT + x));
    }
  }
  Object.assign(heatmapCanvas, { width: COLUMN_COUNT, height: bandCount });
  heatmapCanvas.getContext("2d").putImageData(image, 0, 0);
}

/** Map an intensity from 0 to 1 onto a colormap from transparent dark blue to opaque light blue. */
function mapIntensityToRgba(intensity) {
  return [40 + 70 * intensity ** 3, 70 + 110 * intensity ** 2, 170 + 60 * intensity, 255 * intensity];
}

function drawMatchedPeaks(context, width, height) {
  const endTimeS = columns[columns.length - 1].at;
  const radius = Math.max(devicePixelRatio, height * PEAK_RADIUS_RATIO);
  context.fillStyle = PEAK_COLOR;
  context.beginPath();
  for (const [timeS, relativeHeight] of columns.flatMap((column) => column.peaks)) {
    const x = width * (1 - (endTimeS - timeS) / VISIBLE_DURATION_S);
    const y = height * (1 - relativeHeight);
    context.moveTo(x, y);
    context.arc(x, y, radius, 0, 2 * Math.PI);
  }
  context.fill();
}

addEventListener("resize", drawSpectrogram);

// The panel that identifies a clip from a file, or from the microphone of the device that shows the page.

import { MAX_AUDIO_BYTES, checkFileSize, fetchJson, getErrorText } from "./api.js";
import { createTrackRow, formatDuration, getElement, setText } from "./dom.js";

const RECORDING_DURATION_S = 8;
// A browser's speech processing would suppress the music.
const AUDIO_CONSTRAINTS = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };

async function identifyClip(getClip) {
  getElement("clip-fields").disabled = true;
  getElement("clip-matches").replaceChildren();
  try {
    const clip = await getClip();
    checkFileSize(clip, MAX_AUDIO_BYTES);
    setText("clip-status", "Searching…");
    const { match, plays } = await fetchJson("identify", { method: "POST", body: clip });
    const matches = plays?.length ? plays : [match].filter(Boolean);
    getElement("clip-matches").replaceChildren(...matches.map(createMatchRow));
    setText("clip-status", matches.length ? "" : "No track in the library matches.");
  } catch (error) {
    setText("clip-status", getErrorText(error));
  } finally {
    getElement("clip-fields").disabled = false;
    getElement("clip-file").value = ""; // so that choosing the same file again is a change
  }
}

function createMatchRow({ track, position: positionS }) {
  const row = createTrackRow(track);
  row.lastChild.textContent = `from ${formatDuration(positionS)}`;
  return row;
}

async function recordClip() {
  let stream;
  try {
    stream = await navigator.mediaDevices.getUserMedia({ audio: AUDIO_CONSTRAINTS });
    const recorder = new MediaRecorder(stream);
    const recorded = new Promise((resolve) => recorder.addEventListener("dataavailable", resolve));
    recorder.start();
    setText("clip-status", `Recording for ${RECORDING_DURATION_S} seconds…`);
    setTimeout(() => recorder.stop(), RECORDING_DURATION_S * 1000);
    return (await recorded).data;
  } catch (error) {
    throw Object.assign(new Error(`This device cannot record: ${error.message}`), { isForUser: true });
  } finally {
    for (const track of stream?.getTracks() ?? []) track.stop();
  }
}

const canRecord = Boolean(navigator.mediaDevices?.getUserMedia && window.MediaRecorder);
getElement("clip-record").hidden = !canRecord;
getElement("clip-insecure").hidden = window.isSecureContext;
getElement("clip-record").addEventListener("click", () => identifyClip(recordClip));
getElement("clip-choose").addEventListener("click", () => getElement("clip-file").click());
getElement("clip-file").addEventListener("change", ({ target }) => {
  const [file] = target.files;
  if (file) identifyClip(() => file);
});

// HTTP client for the daemon's API.
// The token is kept in the URL fragment: a bookmark stores it, and it never appears in a request line or a log.

const FEED_IDLE_TIMEOUT_MS = 12000; // the daemon sends the state at least every 5 s
const RECONNECT_DELAY_MS = 1500;

export const MAX_AUDIO_BYTES = 64e6;
export const MAX_IMAGE_BYTES = 16e6;

export function getToken() {
  return getFragmentParameters().get("token");
}

/** Return the name of the room that the page shows, or null for the daemon's first room. */
export function getSelectedRoom() {
  return getFragmentParameters().get("room");
}

export function selectRoom(name) {
  setFragmentParameter("room", name);
}

/** Set or, with null, delete a parameter. No history entry is added, so the Back button does not discard it. */
export function setFragmentParameter(name, value) {
  const parameters = getFragmentParameters();
  if (value === null) parameters.delete(name);
  else parameters.set(name, value);
  location.replace(`#${parameters}`);
}

function getFragmentParameters() {
  return new URLSearchParams(location.hash.slice(1));
}

/** Append the parameter `room` to a path without a query. */
export function withRoom(path, room = getSelectedRoom()) {
  return room === null ? path : `${path}?${new URLSearchParams({ room })}`;
}

export function setPrivacySwitch(room, isOn) {
  return fetchApi(withRoom("listening", room), { method: "PUT", body: isOn ? "ON" : "OFF" });
}

/** Fetch `api/<path>`. Rejects with an Error that has a `status` if the response is not 2xx. */
export async function fetchApi(path, options = {}) {
  const token = getToken();
  const headers = token ? { Authorization: `Bearer ${encodeURIComponent(token)}` } : {};
  const response = await fetch(`api/${path}`, { ...options, headers });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response;
}

export async function fetchJson(path, options) {
  return (await fetchApi(path, options)).json();
}

/** Throw if `file` is too large. A browser that is refused in mid-upload may report only a lost connection. */
export function checkFileSize(file, maxBytes) {
  if (file?.size > maxBytes) {
    throw Object.assign(new Error(`${file.name} exceeds the limit of ${maxBytes / 1e6} MB.`), { isForUser: true });
  }
}

export function getErrorText(error) {
  return error.status || error.isForUser ? error.message : "No connection.";
}

/**
 * Pass each feed message to `onMessage`. Whenever the connection ends, call `onDisconnect(error)` and reconnect.
 * A change of the token or the room reconnects at once, so the page never looks live with one that it no longer has.
 */
export async function subscribeToFeed(onMessage, onDisconnect) {
  while (true) {
    const controller = new AbortController();
    const { promise: reconnectDue, resolve: reconnect } = createDeferred();
    window.onhashchange = () => {
      controller.abort();
      reconnect();
    };
    await readFeed(onMessage, controller).then(onDisconnect, onDisconnect);
    setTimeout(reconnect, RECONNECT_DELAY_MS);
    await reconnectDue;
  }
}

function createDeferred() {
  const deferred = {};
  deferred.promise = new Promise((resolve) => (deferred.resolve = resolve));
  return deferred;
}

/** Read newline-delimited JSON until the response ends or is idle for FEED_IDLE_TIMEOUT_MS. */
async function readFeed(onMessage, controller) {
  const startIdleTimer = () => setTimeout(() => controller.abort(), FEED_IDLE_TIMEOUT_MS);
  let idleTimer = startIdleTimer();
  try {
    const response = await fetchApi(withRoom("feed"), { signal: controller.signal });
    const reader = response.body.getReader();
    const decoder = new TextDecoder();
    let partialLine = "";
    while (true) {
      const chunk = await reader.read();
      if (chunk.done) return;
      clearTimeout(idleTimer);
      idleTimer = startIdleTimer();
      const lines = (partialLine + decoder.decode(chunk.value, { stream: true })).split("\n");
      partialLine = lines.pop();
      for (const line of lines) onMessage(JSON.parse(line));
    }
  } finally {
    clearTimeout(idleTimer);
    controller.abort();
  }
}

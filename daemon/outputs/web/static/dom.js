// DOM and formatting helpers. Tags and names are inserted only as text nodes, so they are never parsed as markup.

export function getElement(id) {
  return document.getElementById(id);
}

export function createElement(tagName, className, ...children) {
  const element = document.createElement(tagName);
  element.className = className;
  element.append(...children);
  return element;
}

/** Set an element's text, leaving the DOM untouched if it is unchanged. null and undefined clear it. */
export function setText(id, text) {
  const element = getElement(id);
  const newText = text ?? "";
  if (element.textContent !== newText) element.textContent = newText;
}

/** Format a duration as M:SS, or as H:MM:SS from one hour on. */
export function formatDuration(durationS) {
  const totalSeconds = Math.max(0, Math.floor(durationS));
  const totalMinutes = Math.floor(totalSeconds / 60);
  const hours = Math.floor(totalMinutes / 60);
  const paddedSeconds = String(totalSeconds % 60).padStart(2, "0");
  const paddedMinutes = String(totalMinutes % 60).padStart(2, "0");
  return hours ? `${hours}:${paddedMinutes}:${paddedSeconds}` : `${totalMinutes}:${paddedSeconds}`;
}

/** Join the non-empty fields with a middle dot. */
export function joinFields(...fields) {
  return fields.filter(Boolean).join(" · ");
}

/** Format a count with its noun, whose plural ends in "s". */
export function formatCount(count, noun) {
  return `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
}

/** Return a list item with a track's tags, whose last child is the duration. */
export function createTrackRow({ title, artist, album, kind, duration: durationS }) {
  const subtitle = createElement("span", "subtitle", joinFields(artist, album, kind === "sound" && "Sound"));
  const tags = createElement("div", "", createElement("b", "", title), subtitle);
  return createElement("li", "", tags, createElement("span", "", formatDuration(durationS)));
}

/** Return a function that calls `load` now if the element is in the viewport, and otherwise once it is. */
export function watchVisibility(id, load) {
  let isVisible = false;
  let isStale = false;
  function loadIfDue() {
    if (!isVisible || !isStale) return;
    isStale = false;
    load();
  }
  new IntersectionObserver((entries) => {
    isVisible = entries.at(-1).isIntersecting;
    loadIfDue();
  }).observe(getElement(id));
  return () => {
    isStale = true;
    loadIfDue();
  };
}

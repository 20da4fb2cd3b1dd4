// The list of all rooms, each with what plays there and its privacy switch. It is hidden if there is only one.

import { selectRoom, setPrivacySwitch } from "./api.js";
import { createElement, getElement, joinFields } from "./dom.js";

const IDLE_TEXTS = { starting: "Connecting…", listening: "Listening…", unavailable: "No microphone", off: "Off" };

let renderedNames = "";

/** Update the list in place, so that a state message between press and release does not cancel a click. */
export function renderRooms(rooms, currentName, onError) {
  const list = getElement("rooms");
  const names = JSON.stringify(rooms.map((room) => room.name));
  if (names !== renderedNames) list.replaceChildren(...rooms.map((room) => createRoomItem(room.name, onError)));
  renderedNames = names;
  list.hidden = rooms.length < 2;
  rooms.forEach((room, index) => updateRoomItem(list.children[index], room, room.name === currentName));
}

/** Keep the layout during a reconnection, but show no state that may be stale. */
export function disableRooms() {
  for (const item of getElement("rooms").children) {
    item.querySelector(".room-status").textContent = "…";
    item.querySelector(".room-switch").disabled = true;
  }
}

function createRoomItem(name, onError) {
  const link = createElement("button", "room-link", createElement("b", "", name), createElement("span", "room-status"));
  link.addEventListener("click", () => selectRoom(name));
  const toggle = createElement("button", "room-switch");
  toggle.setAttribute("role", "switch");
  toggle.setAttribute("aria-label", `Listening in ${name}`);
  toggle.addEventListener("click", () => {
    setPrivacySwitch(name, toggle.getAttribute("aria-checked") !== "true").catch(onError);
  });
  return createElement("li", "", link, toggle);
}

function updateRoomItem(item, { on: isSwitchOn, microphone, playing: track }, isCurrent) {
  const [link, toggle] = item.children;
  const status = item.querySelector(".room-status");
  const text = track ? joinFields(track.title, track.artist) : IDLE_TEXTS[isSwitchOn ? microphone : "off"];
  if (status.textContent !== text) status.textContent = text;
  status.classList.toggle("music", Boolean(track));
  link.setAttribute("aria-current", isCurrent);
  toggle.disabled = false;
  toggle.setAttribute("aria-checked", isSwitchOn);
}

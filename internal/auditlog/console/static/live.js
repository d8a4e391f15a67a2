// Keeps each element that has data-live up to date. The server has escaped all text.

const pause = 1000;

/**
 * @param {Element} element
 * @returns {Promise<void>}
 */
async function refresh(element) {
  const response = await fetch(element.getAttribute("data-live") ?? "");
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById(element.id);
  if (!fresh) {
    throw new Error(`the server answered ${response.status}`);
  }
  // A button must not move from under the pointer.
  const inUse = element.querySelector("form:hover, form:focus-within");
  if (!inUse && fresh.innerHTML !== element.innerHTML) {
    element.replaceChildren(...fresh.childNodes);
  }
}

/** @returns {Promise<void>} */
async function tick() {
  try {
    await Promise.all([...document.querySelectorAll("[data-live]")].map(refresh));
  } catch {
    document.getElementById("status")?.replaceChildren("The console has stopped: this page is out of date.");
  }
  setTimeout(tick, pause);
}

setTimeout(tick, pause);

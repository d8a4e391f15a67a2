// Keeps each element that has data-live up to date. The server has escaped all text.

const pause = 1000;
// A button that has just appeared or moved takes no click for this long: the click was meant for something else.
const settling = 800;
const maxEndedRequests = 100;

/** @type {WeakMap<Element, number>} */
const settlingTimers = new WeakMap();

/**
 * @param {Element} form
 * @returns {void}
 */
function settle(form) {
  form.classList.add("settling");
  clearTimeout(settlingTimers.get(form));
  settlingTimers.set(form, setTimeout(() => form.classList.remove("settling"), settling));
}

/**
 * A request keeps its row until the page is loaded again, so that no other takes its place.
 * @param {Element} list
 * @param {Element} fresh
 * @returns {void}
 */
function updateRequests(list, fresh) {
  const waiting = new Map([...fresh.querySelectorAll(".request")].map((row) => [row.id, row]));
  for (const row of list.querySelectorAll(".request")) {
    const isWaiting = waiting.delete(row.id);
    row.classList.toggle("ended", !isWaiting);
    row.querySelector("fieldset")?.toggleAttribute("disabled", !isWaiting);
  }
  if (list.querySelectorAll(".ended").length < maxEndedRequests) {
    list.querySelector(".overflow")?.before(...waiting.values());
  } else {
    list.classList.add("full");
  }
}

/**
 * @param {Element} element
 * @param {Document | undefined} page
 * @returns {void}
 */
function update(element, page) {
  const fresh = page?.getElementById(element.id);
  if (!fresh) {
    throw new Error(`the server's page has no ${element.id}`);
  }
  if (element.id === "requests") {
    updateRequests(element, fresh);
  } else if (fresh.innerHTML !== element.innerHTML) {
    element.replaceChildren(...fresh.childNodes);
  }
}

/**
 * @param {string} address
 * @returns {Promise<[string, Document]>}
 */
async function load(address) {
  const response = await fetch(address);
  return [address, new DOMParser().parseFromString(await response.text(), "text/html")];
}

/** @returns {Map<Element, number>} */
function placesOfForms() {
  return new Map([...document.querySelectorAll("main form")].map((form) => [form, form.getBoundingClientRect().top]));
}

/** @returns {Promise<void>} */
async function refresh() {
  const elements = [...document.querySelectorAll("[data-live]")];
  const addresses = elements.map((element) => element.getAttribute("data-live") ?? "");
  const pages = new Map(await Promise.all([...new Set(addresses)].map(load)));
  const before = placesOfForms();
  elements.forEach((element, i) => update(element, pages.get(addresses[i])));
  for (const [form, top] of placesOfForms()) {
    if (before.get(form) !== top) {
      settle(form);
    }
  }
  document.querySelector("#held fieldset")?.toggleAttribute("disabled", document.querySelector("#state .answered") !== null);
}

/** @returns {Promise<void>} */
async function tick() {
  try {
    await refresh();
  } catch {
    document.getElementById("status")?.replaceChildren("The console has stopped: this page is out of date.");
  }
  setTimeout(tick, pause);
}

document.querySelectorAll("main form").forEach(settle);
setTimeout(tick, pause);

// The links that lead to the timeline, and the browser's Back and Forward between them.
//
// A link changes the timeline's height, and so moves all that lies below it. Each entry of the
// browser's history therefore has a *place*: the timeline's state and the page's scroll position.

/** Read an address of links.py as { rank, stretch, keys }. Null for any other address. */
function readLink(job, hash) {
  const keys = new URLSearchParams(hash.slice(1));
  const [number, start, end] = ["rank", "start", "end"].map((key) => parseFloat(keys.get(key)));
  const rank = job.ranks.get(number);
  return rank && start <= end ? { rank, stretch: [start, end], keys } : null;
}

/** Find the kernel that a link asks for among its rank's calls in its stretch, if any. */
function pickEvent({ rank: { number, detail }, stretch: [low, high], keys }) {
  const best = (items, weight) => items.reduce((a, b) => (weight(b) > weight(a) ? b : a), items[0]);
  if (keys.has("call")) {
    return detail.callsWhere("call", Number(keys.get("call")))[0]?.event;
  }
  const startsInside = (event) => low <= detail.start[event] && detail.start[event] < high;
  if (keys.get("pick") === "late") {
    const calls = detail.callsWhere("last", number).filter((call) => startsInside(call.event));
    return best(calls, (call) => call.late)?.event;
  }
  const hasRole = (event) => detail.colourOf(event).name === keys.get("role");
  const events = detail.communicating.between(low, high).filter(startsInside).filter(hasRole);
  const leftOut = (event) => (keys.get("pick") === "transfer" ? detail.wait[event] : 0);
  return best(events, (event) => detail.events.duration[event] - leftOut(event));
}

/** Say whether a click is meant for this tab, rather than for a new one. */
function isPlainClick({ ctrlKey, metaKey, shiftKey, altKey }) {
  return !(ctrlKey || metaKey || shiftKey || altKey);
}

/** Follows links to a timeline, and returns to the reader's place on Back and Forward. */
class LinkHistory {
  #visits = new Map(); // by the ID in an entry's state: { id, place, focused }
  #current;

  constructor(timeline) {
    this.timeline = timeline;
    addEventListener("click", (event) => this.#click(event));
    addEventListener("popstate", () => this.#traverse());
    // By the time of popstate, a browser may already have scrolled to the other entry's position.
    addEventListener("scroll", () => this.#noteScrolling());
    this.#arrive();
  }

  /** Make the browser's present entry a new visit, and follow its address. */
  #arrive() {
    const id = `${performance.timeOrigin}-${this.#visits.size}`;
    this.#current = { id, place: { scrollY } };
    this.#visits.set(id, this.#current);
    history.replaceState({ id }, "");
    const link = readLink(this.timeline.job, location.hash);
    if (link) {
      this.timeline.follow(link);
      this.#noteScrolling();
    }
  }

  #noteScrolling() {
    if (history.state?.id === this.#current.id) {
      this.#current.place.scrollY = scrollY;
    }
  }

  #leave(focused) {
    this.#current.place.timeline = this.timeline.state;
    this.#current.focused = focused;
  }

  #click(event) {
    this.#noteScrolling();
    const anchor = event.target.closest("a[href^='#']");
    if (!anchor || !readLink(this.timeline.job, anchor.hash) || !isPlainClick(event)) {
      return;
    }
    // The browser itself would add no entry for a link to the address that it already has.
    event.preventDefault();
    this.#leave(anchor);
    const { id, place } = this.#current;
    history.replaceState({ id, place }, ""); // there the place outlasts a reload
    history.pushState(null, "", anchor.href);
    this.#arrive();
  }

  #traverse() {
    this.#leave(document.activeElement);
    const visit = this.#visits.get(history.state?.id) ?? history.state;
    if (!visit?.place) {
      this.#arrive();
      return;
    }
    this.#current = visit;
    this.#visits.set(visit.id, visit);
    this.timeline.state = visit.place.timeline;
    visit.focused?.focus({ preventScroll: true });
    const position = { top: visit.place.scrollY, behavior: "instant" };
    scrollTo(position);
    // If the address names a section, a browser may still scroll to that after this event.
    requestAnimationFrame(() => scrollTo(position));
  }
}

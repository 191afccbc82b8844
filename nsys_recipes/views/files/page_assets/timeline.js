// The timeline: what is in view and what is selected, its controls, and the links that lead to it.

const SHORTEST_VIEW_NS = 200;
const MARGIN = 0.02; // on either side of what is shown, as a part of its length
const MARGIN_AROUND_A_KERNEL = 0.5;
const POINTER_SLACK = 2; // pixels
const TIP_DISTANCE = 14; // pixels
const NEIGHBOURS = 8; // shown on either side of a rank that has no kernels in the page
const MOST_RANKS_OPENED = 2; // a job of so few starts with their streams shown
const WHOLE_WINDOW = "window";

/** Find the kernel that a link asks for among a rank's calls in a stretch: see links.py. */
function pickEvent({ number, detail }, link, stretch) {
  const best = (items, weight) => items.reduce((a, b) => (weight(b) > weight(a) ? b : a), items[0]);
  if (link.has("call")) {
    return detail.callsWhere("call", Number(link.get("call")))[0]?.event;
  }
  const [low, high] = stretch;
  const startsInside = (event) => low <= detail.start[event] && detail.start[event] < high;
  if (link.get("pick") === "late") {
    const calls = detail.callsWhere("last", number).filter((call) => startsInside(call.event));
    return best(calls, (call) => call.late)?.event;
  }
  const hasRole = (event) => detail.colourOf(event).name === link.get("role");
  const events = detail.communicating.between(low, high).filter(startsInside).filter(hasRole);
  const leftOut = (event) => (link.get("pick") === "transfer" ? detail.wait[event] : 0);
  return best(events, (event) => detail.events.duration[event] - leftOut(event));
}

class Timeline {
  lit = []; // the highlighted kernels: the selected one, or all members of its call
  band = null; // the two x positions between which a drag marks what to zoom to
  marked = null; // the rank that a link led to

  constructor(root, job) {
    this.root = root;
    this.job = job;
    this.part = (selector) => root.querySelector(selector);
    this.control = (name) => root.querySelector(`[name=${name}]`);
    this.scroller = this.part(".rows");
    this.canvas = this.part(".tracks canvas");

    this.opened = new Set(job.ranks.size <= MOST_RANKS_OPENED ? job.detailed : []);
    this.#fillControls();
    this.#listen();
    this.part(".scope").textContent = scopeText(job);
    this.#layOut();
    this.#showStep(job.typicalStep ?? WHOLE_WINDOW);
    this.#follow(location.hash);
    this.#paint();
  }

  get width() {
    return Math.max(this.part(".tracks").clientWidth, 1);
  }

  get length() {
    return this.view[1] - this.view[0];
  }

  // Controls

  #stepOption({ step, kind }) {
    const { job } = this;
    const notes = [
      ["train", "unknown"].includes(kind) ? "" : kind,
      step === job.typicalStep ? "typical" : "",
      job.hasKernelsOf(step) ? "" : "sampled",
    ];
    const text = [`Step ${step}${stallText(job, step)}`, ...notes.filter(Boolean)].join(", ");
    return new Option(text, step);
  }

  #fillControls() {
    const { job, control } = this;
    const between = element("option", { value: "", hidden: true }, "Go to…");
    control("step").append(between, new Option("The whole window", WHOLE_WINDOW));
    job.steps.forEach((step) => control("step").append(this.#stepOption(step)));
    control("earlier").hidden = control("later").hidden = job.steps.length <= 1;
    control("which").append(
      new Option(`All ${counted(job.ranks.size)} ranks`, "all"),
      new Option(`The ${job.detailed.length} with kernels`, "detailed"),
    );
    control("which").hidden = job.detailed.length === job.ranks.size;
    control("ranks").hidden = job.ranks.size === 1;
    control("path").parentElement.hidden = !job.path.rank.length;
  }

  #fillLegend() {
    const { job } = this;
    const colours = palette(job.inks);
    const used = [...job.inks.entries()].filter(([number]) => number && job.usedInks.has(number));
    const entries = used.map(([number, entry]) => {
      const name = entry.title + (entry.waits ? " waiting" : "");
      return element("span", {}, swatch(colours[number].css), name);
    });
    const stall = job.stalls.length ? [element("span", {}, swatch(ALARM), "Stall")] : [];
    this.part(".legend").replaceChildren(...entries, ...stall);
  }

  #listen() {
    const on = (name, type, action) => this.control(name).addEventListener(type, action);
    on("step", "change", ({ target }) => this.#showStep(target.value));
    on("earlier", "click", () => this.#turnStep(-1));
    on("later", "click", () => this.#turnStep(1));
    on("in", "click", () => this.zoom(ZOOM_STEP));
    on("out", "click", () => this.zoom(1 / ZOOM_STEP));
    on("which", "change", () => this.#layOut());
    on("ranks", "input", () => this.#layOut());
    on("path", "change", () => this.#togglePath());
    listenToPointers(this.canvas, this);
    listenToKeys(this.scroller, this);
    listenToTheWhole(this.part(".whole"), this);
    this.scroller.addEventListener("scroll", () => this.#paintSoon());
    new ResizeObserver(() => this.#paintSoon()).observe(this.scroller);
    onNewLook(() => this.#paint());

    // A link that is clicked a second time leaves the address as it is.
    addEventListener("hashchange", () => this.#follow(location.hash));
    addEventListener("click", ({ target }) => {
      if (target.closest("a")?.hash === location.hash) {
        this.#follow(location.hash);
      }
    });
  }

  // Rows

  #layOut() {
    const { job, control } = this;
    const ranks = control("which").value === "all" ? [...job.ranks.values()] : job.detailed;
    const isWanted = rankFilter(control("ranks").value);
    const wanted = ranks.filter((rank) => isWanted(rank.number));
    this.rows = new Rows(wanted, this.opened);
    const labels = this.rows.labels(this.opened, (rank) => this.#toggle(rank));
    labels[this.rows.all.indexOf(this.rows.of(this.marked)[0])]?.classList.add("marked");
    this.part(".labels").replaceChildren(...(labels.length ? labels : ["No such rank"]));
    this.canvas.style.height = "0"; // so that it does not keep the rows from shrinking
    this.#paintSoon();
  }

  #toggle(rank) {
    if (!this.opened.delete(rank)) {
      this.opened.add(rank);
    }
    this.#layOut();
    this.part(`button[data-rank="${rank.number}"]`).focus({ preventScroll: true });
  }

  // The view

  /** Show that stretch of time, as far as the window has it. */
  show(start, end, margin = 0) {
    const [low, high] = this.job.window;
    const wanted = Math.min((end - start) * (1 + 2 * margin), high - low);
    const length = Math.max(wanted, SHORTEST_VIEW_NS);
    const first = Math.max(Math.min((start + end - length) / 2, high - length), low);
    this.view = [first, first + length];
    this.control("step").value = "";
    this.hover(null);
    this.#paintSoon();
  }

  #showStep(number) {
    const step = this.job.steps.find((each) => String(each.step) === String(number));
    this.show(...(step ? [step.start, step.end] : this.job.window), MARGIN);
    this.control("step").value = number;
  }

  #turnStep(direction) {
    const { steps } = this.job;
    const middle = (this.view[0] + this.view[1]) / 2;
    const chosen = steps.findIndex(({ step }) => String(step) === this.control("step").value);
    const around = firstWhere(steps.length, (index) => steps[index].middleEnd > middle);
    const next = (chosen === NONE ? around : chosen) + direction;
    this.#showStep(steps[Math.min(Math.max(next, 0), steps.length - 1)].step);
  }

  #togglePath() {
    const { start, end } = this.job.path;
    const middle = (this.view[0] + this.view[1]) / 2;
    if (this.control("path").checked && (middle < start[0] || middle > end.at(-1))) {
      this.show(start[0], end.at(-1), MARGIN);
    }
    this.#paintSoon();
  }

  #timeAt(x) {
    return this.view[0] + (x / this.width) * this.length;
  }

  /** Zoom in by `factor`. The time at `x` stays where it is. */
  zoom(factor, x = this.width / 2) {
    const length = Math.max(this.length / factor, SHORTEST_VIEW_NS);
    const start = this.#timeAt(x) - (x / this.width) * length;
    this.show(start, start + length);
  }

  pan(pixels) {
    this.show(this.#timeAt(pixels), this.#timeAt(pixels + this.width));
  }

  markBand(band) {
    this.band = band;
    this.#paintSoon();
  }

  zoomToBand() {
    const times = this.band.map((x) => this.#timeAt(x));
    this.band = null;
    this.show(Math.min(...times), Math.max(...times));
  }

  // What is pointed at

  /** List a row's tracks. Of a rank's two, the one under the pointer comes first. */
  #tracksAt({ rank, stream, top, height }, y) {
    const { detail } = rank;
    if (stream !== undefined) {
      return [detail.onStream(stream)];
    }
    const tracks = [detail.computing, detail.communicating];
    return y < top + height / 2 ? tracks : tracks.reverse();
  }

  /** Describe what is under the pointer as { rank, time, event, description }, or return null. */
  #thingAt(pointer) {
    const { job } = this;
    const box = this.canvas.getBoundingClientRect();
    const y = pointer.clientY - box.top + this.scroller.scrollTop;
    const time = this.#timeAt(pointer.clientX - box.left);
    const row = this.rows.at(y);
    if (!row) {
      return null;
    }
    const { rank } = row;
    const slack = (POINTER_SLACK / this.width) * this.length;
    const tracks = rank.detail ? this.#tracksAt(row, y) : [];
    const event = tracks.map((one) => one.at(time, slack)).find((each) => each !== NONE) ?? NONE;
    if (event !== NONE) {
      return { rank, time, event, description: describeEvent(job, rank, event) };
    }
    if (!rank.detail?.covers(time)) {
      return { rank, time, event, description: describeSample(job, rank, time) };
    }
    const isEmpty = rank.detail.busy.at(time, 0) === NONE;
    return isEmpty ? { rank, time, event, description: describeGap(job, rank, time) } : null;
  }

  /** Show the tooltip beside the pointer, on whichever side it fits. With null, hide it. */
  hover(pointer) {
    const tip = this.part(".tip");
    const thing = pointer && this.#thingAt(pointer);
    tip.hidden = !thing;
    if (!thing) {
      return;
    }
    const { title, facts } = thing.description;
    const onPath = this.control("path").checked && this.job.pathPartAt(thing.rank, thing.time);
    const brief = { ...facts, "Full name": "", "Critical path": onPath };
    tip.replaceChildren(descriptionElement({ title, facts: brief }, LONGEST_IN_A_TIP));
    const offset = (at, size, room) =>
      at + TIP_DISTANCE + size <= room ? at + TIP_DISTANCE : Math.max(at - TIP_DISTANCE - size, 0);
    tip.style.left = `${offset(pointer.clientX, tip.offsetWidth, document.body.clientWidth)}px`;
    tip.style.top = `${offset(pointer.clientY, tip.offsetHeight, innerHeight)}px`;
  }

  /** Select a thing, or with null nothing. A collective is highlighted on all its members. */
  select(thing) {
    const panel = this.part(".selection");
    panel.hidden = !thing;
    this.lit = [];
    if (thing) {
      const { rank, event, description } = thing;
      const members = event === NONE ? [] : this.job.membersOf(rank, event);
      this.lit = members.length || event === NONE ? members : [{ rank, event }];
      const table = members.length ? [membersElement(members)] : [];
      const close = element("button", { ariaLabel: "Clear the selection" }, "×");
      close.addEventListener("click", () => this.select(null));
      panel.replaceChildren(descriptionElement(description), ...table, close);
    }
    this.#paintSoon();
  }

  selectAt(pointer) {
    this.select(this.#thingAt(pointer));
  }

  /** Zoom to the kernel under the pointer, or without one, zoom in by ZOOM_STEP. */
  zoomAt(pointer) {
    const { rank, event = NONE } = this.#thingAt(pointer) ?? {};
    if (event === NONE) {
      this.zoom(ZOOM_STEP, pointer.offsetX);
    } else {
      this.show(rank.detail.start[event], rank.detail.end[event], MARGIN_AROUND_A_KERNEL);
    }
  }

  // Links

  #bringIntoView(rank) {
    const { job, control } = this;
    const isCrowded = job.ranks.size > MOST_FULL_ROWS;
    const near = `${Math.max(rank.number - NEIGHBOURS, 0)}-${rank.number + NEIGHBOURS}`;
    control("which").value = isCrowded && rank.detail ? "detailed" : "all";
    control("ranks").value = isCrowded && !rank.detail ? near : "";
    this.marked = rank.number;
    this.opened = new Set(rank.detail ? [rank] : []);
    this.#layOut();
    this.scroller.scrollTop = this.rows.of(rank.number)[0].top - this.scroller.clientHeight / 3;
    this.root.closest("section").scrollIntoView();
  }

  #follow(hash) {
    const link = new URLSearchParams(hash.slice(1));
    const [number, start, end] = ["rank", "start", "end"].map((key) => parseFloat(link.get(key)));
    const rank = this.job.ranks.get(number);
    if (!rank || !(start <= end)) {
      return;
    }
    this.control("path").checked = link.has("path");
    this.#bringIntoView(rank);
    this.show(start, end, MARGIN);
    const event = rank.detail ? pickEvent(rank, link, [start, end]) : undefined;
    const isPicked = event !== undefined;
    this.select(
      isPicked ? { rank, event, description: describeEvent(this.job, rank, event) } : null,
    );
  }

  // Painting

  #paintSoon() {
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => this.#paint());
  }

  #paint() {
    const { job, rows, view, width, lit, band, scroller } = this;
    const height = Math.max(Math.min(scroller.clientHeight, rows.height), 1);
    const scrolled = Math.round(scroller.scrollTop);
    const showsPath = this.control("path").checked;
    const scene = { job, rows, view, width, height, scrolled, lit, band, showsPath };
    this.canvas.style.height = `${height}px`;
    this.part(".axis").style.width = this.part(".whole").style.width = `${width}px`;
    new TrackPainter(this.canvas, scene).paint();
    paintAxis(this.part(".axis"), scene);
    paintWhole(this.part(".whole"), scene);
    this.#fillLegend();
    Object.assign(this.root.dataset, { start: view[0], end: view[1] });
  }
}

// The timeline: what is in view and what is selected, and its controls.
//
// A *thing* is what can be pointed at or selected: { rank, stream, time, event }. `stream` is set
// if it is in a stream's row, and `event` is NONE for a gap or a sample.

const SHORTEST_VIEW_NS = 200;
const MARGIN = 0.02; // on either side of what is shown, as a part of its length
const MARGIN_AROUND_A_KERNEL = 0.5;
const POINTER_SLACK = 2; // pixels
const MOST_RANKS_OPENED = 2; // a job of so few starts with their streams shown

class Timeline {
  band = null; // the two x positions between which a drag marks what to zoom to
  marked = null; // the rank that a link led to

  constructor(root, job) {
    this.root = root;
    this.job = job;
    this.part = (selector) => root.querySelector(selector);
    this.control = (name) => root.querySelector(`[name=${name}]`);
    this.scroller = this.part(".rows");
    this.canvas = this.part(".tracks canvas");

    this.rankChoice = new RankChoice(job, this.control("which"), this.control("ranks"), () =>
      this.#layOut(),
    );
    this.selection = new SelectionPanel(job, this.part(".selection"), this.part(".spoken"), () => {
      this.select(null);
      this.#focus();
    });
    this.opened = new Set(job.ranks.size <= MOST_RANKS_OPENED ? job.detailed : []);
    this.control("path").parentElement.hidden = !job.path.rank.length;
    this.#listen();
    this.part(".scope").textContent = scopeText(job);
    this.#fillLegend();
    this.#layOut();
    new StepChoice(this).show(job.typicalStep ?? WHOLE_WINDOW);
    new LinkHistory(this);
    this.#paint();
  }

  get width() {
    return Math.max(this.part(".tracks").clientWidth, 1);
  }

  get length() {
    return this.view[1] - this.view[0];
  }

  get middle() {
    return (this.view[0] + this.view[1]) / 2;
  }

  get showsPath() {
    return this.control("path").checked;
  }

  set showsPath(isShown) {
    this.control("path").checked = isShown;
    this.part(".path-note").hidden = !isShown;
    this.#fillLegend();
  }

  /** All that the reader can change, as plain data. Setting it paints at once. */
  get state() {
    const { thing } = this.selection;
    return {
      view: this.view,
      step: this.control("step").value,
      ranks: this.rankChoice.state,
      opened: [...this.opened].map((rank) => rank.number),
      marked: this.marked,
      scrolled: this.scroller.scrollTop,
      showsPath: this.showsPath,
      selected: thing && { ...thing, rank: thing.rank.number },
    };
  }

  set state({ view, step, ranks, opened, marked, scrolled, showsPath, selected }) {
    const rankOf = (number) => this.job.ranks.get(number);
    this.rankChoice.state = ranks;
    this.opened = new Set(opened.map(rankOf));
    this.marked = marked;
    this.showsPath = showsPath;
    this.#layOut();
    this.scroller.scrollTop = scrolled;
    this.show(...view);
    this.control("step").value = step;
    this.select(selected && { ...selected, rank: rankOf(selected.rank) });
    this.#paint();
  }

  // Controls

  #fillLegend() {
    this.part(".legend").replaceChildren(...legendEntries(this.job, this.showsPath));
  }

  #listen() {
    const on = (name, type, action) => this.control(name).addEventListener(type, action);
    on("in", "click", () => this.zoom(ZOOM_STEP));
    on("out", "click", () => this.zoom(1 / ZOOM_STEP));
    on("path", "change", () => this.#togglePath());
    on("to-path", "click", () => this.#goToPath());
    listenToPointers(this.canvas, this);
    listenToKeys(this.scroller, this);
    listenToTheWhole(this.part(".whole"), this);
    this.scroller.addEventListener("scroll", () => this.#paintSoon());
    new ResizeObserver(() => this.#paintSoon()).observe(this.scroller);
    onNewLook(() => {
      this.#fillLegend();
      this.#paint();
    });
  }

  #focus() {
    this.scroller.focus({ preventScroll: true });
  }

  // Rows

  #layOut() {
    this.rows = new Rows(this.rankChoice.ranks, this.opened);
    const labels = this.rows.labels(this.opened, (rank) => this.#toggle(rank));
    labels[this.rows.all.indexOf(this.rows.of(this.marked)[0])]?.classList.add("marked");
    this.part(".labels").replaceChildren(...labels);
    const noRank = `No such rank. The report has ${ranksText(this.job.ranks.keys())}.`;
    this.part(".no-rank").textContent = labels.length ? "" : noRank;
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

  #togglePath() {
    const { start, end } = this.job.path;
    this.showsPath = this.control("path").checked;
    if (this.showsPath && (this.middle < start[0] || this.middle > end.at(-1))) {
      this.show(start[0], end.at(-1), MARGIN);
    }
    this.#paintSoon();
  }

  /** Show all of the critical path, and if any of its ranks is hidden, just those that it is on. */
  #goToPath() {
    const { rank, start, end } = this.job.path;
    if (rank.some((number) => !this.rows.of(number).length)) {
      const numbers = [...new Set(rank)].sort((a, b) => a - b);
      this.rankChoice.state = { which: "typed", typed: numbers.join(", ") };
      this.#layOut();
    }
    this.show(start[0], end.at(-1), MARGIN);
    this.#focus();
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

  /** Return the thing under the pointer, or null. */
  #thingAt(pointer) {
    const box = this.canvas.getBoundingClientRect();
    const y = pointer.clientY - box.top + this.scroller.scrollTop;
    const time = this.#timeAt(pointer.clientX - box.left);
    const row = this.rows.at(y);
    if (!row) {
      return null;
    }
    const { rank, stream, top, height } = row;
    const slack = (POINTER_SLACK / this.width) * this.length;
    const nearestFirst = y < top + height / 2 ? tracksOf(row) : tracksOf(row).reverse();
    const events = nearestFirst.map((track) => track.at(time, slack));
    const event = events.find((each) => each !== NONE) ?? NONE;
    const isBusyOnAnotherStream =
      event === NONE && rank.detail?.covers(time) && rank.detail.busy.at(time, 0) !== NONE;
    return isBusyOnAnotherStream ? null : { rank, stream, time, event };
  }

  /** Show the tip of what is under the pointer. With null, hide it. */
  hover(pointer) {
    const tip = this.part(".tip");
    const thing = pointer && this.#thingAt(pointer);
    tip.hidden = !thing;
    if (thing) {
      const { title, facts } = describeThing(this.job, thing);
      const onPath = this.showsPath && this.job.pathPartAt(thing.rank, thing.time);
      showTip(tip, pointer, { title, facts: { ...facts, "Critical path": onPath } });
    }
  }

  #zoomToEvent({ rank: { detail }, event }) {
    this.show(detail.start[event], detail.end[event], MARGIN_AROUND_A_KERNEL);
  }

  /** Zoom to the kernel under the pointer, or without one, zoom in by ZOOM_STEP. */
  zoomAt(pointer) {
    const thing = this.#thingAt(pointer);
    if (isEvent(thing)) {
      this.#zoomToEvent(thing);
    } else {
      this.zoom(ZOOM_STEP, pointer.offsetX);
    }
  }

  // What is selected

  /** Select a thing, or with null nothing. A collective is highlighted on all its members. */
  select(thing) {
    this.selection.show(thing);
    this.#paintSoon();
  }

  selectAt(pointer) {
    this.select(this.#thingAt(pointer));
  }

  /** Make one of the moves of timeline_cursor.js, and keep the selection in view. */
  moveSelection(move, direction) {
    const thing = move(this, this.selection.thing, direction);
    if (!thing) {
      const hasKernels = this.rows.all.some((row) => row.rank.detail);
      const why = hasKernels ? "There is no kernel that way." : "These ranks are only sampled.";
      this.selection.announce(why);
      return;
    }
    this.select(thing);
    if (!isInView(thing, this.view)) {
      const middle = thing.rank.detail.middleOf(thing.event);
      this.show(middle - this.length / 2, middle + this.length / 2);
    }
    const row = this.rows.of(thing.rank.number).find(({ stream }) => stream === thing.stream);
    this.part(".labels").children[this.rows.all.indexOf(row)].scrollIntoView({ block: "nearest" });
  }

  /** Zoom in by `factor`: around the selection if that is in view, or else around the middle. */
  zoomAtSelection(factor) {
    const { thing } = this.selection;
    const time = isEvent(thing) ? thing.rank.detail.middleOf(thing.event) : thing?.time;
    const x = ((time - this.view[0]) / this.length) * this.width;
    this.zoom(factor, 0 <= x && x <= this.width ? x : this.width / 2);
  }

  zoomToSelection() {
    if (isEvent(this.selection.thing)) {
      this.#zoomToEvent(this.selection.thing);
    }
  }

  /** Go to where a link of `readLink` leads, and take the focus, so that the keys work. */
  follow(link) {
    const { rank, stretch, keys } = link;
    this.showsPath ||= keys.has("path") && this.job.path.rank.length > 0;
    this.rankChoice.include(rank);
    this.marked = rank.number;
    this.opened = new Set(rank.detail ? [rank] : []);
    this.#layOut();
    this.scroller.scrollTop = this.rows.of(rank.number)[0].top - this.scroller.clientHeight / 3;
    this.show(...stretch, MARGIN);
    this.#focus();

    const event = rank.detail ? pickEvent(link) : undefined;
    if (event === undefined) {
      this.select(null);
      this.selection.announce(`Rank ${rank.number}, from ${secondsText(stretch[0])}.`);
    } else {
      this.select({ rank, time: rank.detail.middleOf(event), event });
    }
    this.root.scrollIntoView({ behavior: "instant" });
  }

  // Painting

  #paintSoon() {
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => this.#paint());
  }

  #notePath() {
    const { text, isMissed } = pathNote(this);
    const words = this.part(".path-note span");
    // A screen reader would repeat a text that is only set again.
    if (words.textContent !== text) {
      words.textContent = text;
    }
    this.control("to-path").hidden = !isMissed;
  }

  #paint() {
    const { job, rows, view, width, band, showsPath, scroller } = this;
    const { lit } = this.selection;
    const height = Math.max(Math.min(scroller.clientHeight, rows.height), 1);
    const scrolled = Math.round(scroller.scrollTop);
    const scene = { job, rows, view, width, height, scrolled, lit, band, showsPath };
    this.canvas.style.height = `${height}px`;
    this.part(".axis").style.width = this.part(".whole").style.width = `${width}px`;
    new TrackPainter(this.canvas, scene).paint();
    paintAxis(this.part(".axis"), scene);
    paintWhole(this.part(".whole"), scene);
    if (showsPath) {
      this.#notePath();
    }
    Object.assign(this.root.dataset, { start: view[0], end: view[1] });
  }
}

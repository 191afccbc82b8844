// A track: the events of one band of the timeline, searched and summed by time.

/** Some of a rank's events, in the order of their starts. They may overlap. */
class Track {
  #totals = null;

  constructor(detail, events) {
    this.detail = detail;
    this.events = events;
    this.latestEnd = new Float64Array(events.length);
    let latest = -Infinity;
    for (let index = 0; index < events.length; index++) {
      latest = Math.max(latest, detail.end[events[index]]);
      this.latestEnd[index] = latest;
    }
  }

  #sumByColour() {
    const { detail, events } = this;
    const byCode = new Map();
    const put = (code, index, ns) => {
      if (!byCode.has(code)) {
        byCode.set(code, new Float64Array(events.length + 1));
      }
      byCode.get(code)[index + 1] += ns;
    };
    events.forEach((event, index) => {
      const wait = detail.wait[event];
      put(detail.events.ink[event], index, Math.max(detail.events.duration[event] - wait, 0));
      if (wait) {
        put(detail.colourOf(event).waiting, index, wait);
      }
    });
    for (const before of byCode.values()) {
      for (let index = 1; index < before.length; index++) {
        before[index] += before[index - 1];
      }
    }
    return [...byCode].map(([code, before]) => ({ code, before }));
  }

  /** For each colour, { code, before }: `before[i]` is its time in the first i events. */
  get totals() {
    return (this.#totals ??= this.#sumByColour());
  }

  /** Count the first events that have all ended by that time. */
  countEndedBy(time) {
    return firstWhere(this.events.length, (index) => this.latestEnd[index] > time);
  }

  #firstAfter(time) {
    return firstWhere(this.events.length, (index) => this.detail.start[this.events[index]] > time);
  }

  /** Return [first, stop]: the indices outside of which no event touches that time. */
  around(low, high) {
    const first = firstWhere(this.events.length, (index) => this.latestEnd[index] >= low);
    return [first, this.#firstAfter(high)];
  }

  /** List the events that touch the time from `low` to `high`. */
  between(low, high) {
    const started = this.events.slice(...this.around(low, high));
    return started.filter((event) => this.detail.end[event] >= low);
  }

  /** Return the event after one of this track's, or with -1 the one before it. NONE at the end. */
  beside(event, direction) {
    const index = firstWhere(this.events.length, (each) => this.events[each] >= event);
    return this.events[index + direction] ?? NONE;
  }

  /** Find the event that is drawn on top at that time, or else the nearest within the slack. */
  at(time, slack) {
    const { start, end } = this.detail;
    const distance = (event) => Math.max(start[event] - time, time - end[event], 0);
    const near = this.between(time - slack, time + slack);
    return near.length ? near.reduce((a, b) => (distance(a) < distance(b) ? a : b)) : NONE;
  }

  /** Find the event nearest to a time, of those that touch `low` to `high`. NONE without any. */
  nearest(time, low, high) {
    const { start, end } = this.detail;
    const within = Math.min(Math.max(time, low), high);
    const { since, next } = this.gapAt(within);
    const previous = since >= low ? this.at(Math.min(since, within), 0) : NONE;
    if (next === NONE || start[next] > high) {
      return previous;
    }
    return previous !== NONE && within - end[previous] <= start[next] - within ? previous : next;
  }

  /** For a time without an event, return when the last one ended, and the next event. */
  gapAt(time) {
    const next = this.#firstAfter(time);
    return { since: this.latestEnd[next - 1], next: this.events[next] ?? NONE };
  }
}

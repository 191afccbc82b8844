// The timeline's data, as page_timeline.py and views/timeline/detail.py pack it.
// Times are nanoseconds on the common timeline. An *event* is a kernel, copy or graph, by number.
//
// Every rank has *overview rows*, which sample what runs at evenly spaced times. Some ranks also
// have a *detail*, with single events. In the packed data, `strips` are the overview rows, `ink` is
// a colour code, and `inks` describes each code: { name, title, colour, isRole, waits, waiting }.

const NONE = -1;

/** Bisect for the first index below `count` that passes a test which all later ones pass too. */
function firstWhere(count, passes) {
  let low = 0;
  let high = count;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (passes(middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

/** Decode each table's columns from their planes of bytes. */
function readTables(columns, bytes) {
  const tables = {};
  let offset = 0;
  for (const { table, name, count, least, planes } of columns) {
    const values = new Float64Array(count).fill(least);
    for (let plane = 0; plane < planes; plane++) {
      const weight = 256 ** plane;
      for (let row = 0; row < count; row++) {
        values[row] += weight * bytes[offset++];
      }
    }
    (tables[table] ??= {})[name] = values;
  }
  return tables;
}

/** One rank's single events, in the stretches that are `covered`. */
class Detail {
  constructor({ values, bytes }, colourTable) {
    Object.assign(this, values, readTables(values.columns, bytes));
    this.colourTable = colourTable;
    this.streams = [...new Set(this.events.stream)].sort((a, b) => a - b);
    let time = 0;
    this.start = this.events.gap.map((gap) => (time += gap));
    this.end = this.start.map((start, event) => start + this.events.duration[event]);
    this.wait = new Float64Array(this.start.length);
    this.communicationRow = new Map();
    this.communication.event.forEach((event, row) => {
      this.communicationRow.set(event, row);
      this.wait[event] = Math.max(this.communication.wait[row], 0);
    });
  }

  #tracks = new Map();

  /** Return the track of the events for which `holds` is true. It is made on first use. */
  #track(key, holds) {
    if (!this.#tracks.has(key)) {
      const events = [];
      for (let event = 0; event < this.start.length; event++) {
        if (holds(event)) {
          events.push(event);
        }
      }
      this.#tracks.set(key, new Track(this, events));
    }
    return this.#tracks.get(key);
  }

  colourOf(event) {
    return this.colourTable[this.events.ink[event]];
  }

  middleOf(event) {
    return (this.start[event] + this.end[event]) / 2;
  }

  get computing() {
    return this.#track("computing", (event) => !this.colourOf(event).isRole);
  }

  get communicating() {
    return this.#track("communicating", (event) => this.colourOf(event).isRole);
  }

  /** The track of the events that keep the GPU from counting as empty. Copies do not. */
  get busy() {
    return this.#track("busy", (event) => this.colourOf(event).name !== "copy");
  }

  onStream(stream) {
    return this.#track(stream, (event) => this.events.stream[event] === stream);
  }

  covers(low, high = low) {
    return this.covered.some(([start, end]) => start <= low && high <= end);
  }

  stepAt(time) {
    return this.steps.find(([, start, end]) => start <= time && time < end)?.[0];
  }

  #call(row) {
    const { event, call, peer, last, late, start, end } = this.calls;
    const ownStart = this.start[event[row]];
    return {
      event: event[row],
      id: call[row],
      peer: peer[row],
      last: last[row],
      late: late[row],
      start: ownStart + start[row],
      end: ownStart + end[row],
    };
  }

  /** List the matched calls of this rank's kernels whose `column` has that value. */
  callsWhere(column, value) {
    const rows = [...this.calls.call.keys()].filter((row) => this.calls[column][row] === value);
    return rows.map((row) => this.#call(row));
  }

  /** Return the text on an event's box: a collective's operation, which tells more than a name. */
  labelOf(event) {
    const operation = this.communication.operation[this.communicationRow.get(event)];
    return operation ? this.operations[operation] : this.names[this.events.name[event]];
  }

  /** Return "forward", "backward" or "optimizer". Nothing if the trace or bundle does not tell. */
  phaseOf(event) {
    return this.phases?.[this.events.phase[event]];
  }

  /** Return "sends", "receives" or "sends and receives". Nothing if that is not known. */
  directionOf(event) {
    return this.directions?.[this.communication.direction[this.communicationRow.get(event)]];
  }

  communicatorOf(event) {
    return this.communicators[this.communication.endpoint[this.communicationRow.get(event)]];
  }
}

class Job {
  constructor({ values, bytes }) {
    Object.assign(this, values);
    this.members = new Map(values.members);
    this.stages = new Map(values.stages);
    this.ranks = new Map(
      values.ranks.map(([number, zero]) => [number, { number, zero, overview: [], detail: null }]),
    );
    let offset = 0;
    for (const [rank, start, end, length] of values.strips) {
      const upper = bytes.subarray(offset, (offset += length / 2));
      const lower = bytes.subarray(offset, (offset += length / 2));
      const interval = (end - start) / upper.length;
      const either = upper.map((code, index) => code || lower[index]);
      this.ranks.get(rank).overview.push({ start, end, interval, upper, lower, either });
    }
    this.usedInks = new Set(values.usedInks);
    this.stallOfStep = new Map(this.stalls.map((stall) => [stall.step, stall]));
  }

  get detailed() {
    return [...this.ranks.values()].filter((rank) => rank.detail);
  }

  /** Whether each detail covers its rank's window, the extent of its first overview row. */
  get hasAllTime() {
    return this.detailed.every(
      ({ detail, overview: [all] }) => !all || detail.covers(all.start, all.end),
    );
  }

  stepAt(time) {
    return this.steps.find((step) => step.middleStart <= time && time < step.middleEnd);
  }

  /** Say whether all kernels of that step are in the page, on each rank that has a detail. */
  hasKernelsOf(number) {
    this.stepsWithoutKernels ??= new Set(
      this.detailed.flatMap(({ detail }) =>
        detail.steps.filter(([, start, end]) => !detail.covers(start, end)).map(([step]) => step),
      ),
    );
    return !this.stepsWithoutKernels.has(number);
  }

  /** Return the part of the critical path that is on that rank at that time, if any. */
  pathPartAt(rank, time) {
    const { path } = this;
    const row = firstWhere(path.end.length, (index) => path.end[index] > time);
    return path.rank[row] === rank.number && path.start[row] <= time ? path.part[row] : undefined;
  }

  /** List the members of each call that a kernel is in. A member without detail has no event. */
  membersOf(rank, event) {
    const members = new Map();
    for (const call of rank.detail.callsWhere("event", event)) {
      const whole = this.members.get(rank.detail.communicatorOf(event));
      for (const number of call.peer === NONE ? whole : [rank.number, call.peer]) {
        const member = this.ranks.get(number);
        const [own] = member.detail?.callsWhere("call", call.id) ?? [];
        members.set(number, { rank: member, call, event: own?.event ?? NONE });
      }
    }
    return [...members.values()].sort((a, b) => a.rank.number - b.rank.number);
  }
}

async function loadJob() {
  const job = new Job(await unpacked(document.getElementById("overview")));
  const load = async (holder) => {
    const detail = new Detail(await unpacked(holder), job.inks);
    job.ranks.get(Number(holder.dataset.detail)).detail = detail;
    new Set(detail.events.ink).forEach((code) => job.usedInks.add(code));
  };
  await Promise.all([...document.querySelectorAll("[data-detail]")].map(load));
  return job;
}

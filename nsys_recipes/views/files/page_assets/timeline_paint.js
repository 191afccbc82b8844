// Paints the timeline's rows. Sizes are in the page's pixels.
//
// What is wider than a pixel is a box. All that is narrower is blended by how much of each pixel
// it covers, so that a stretch looks as busy as it is at any zoom.

const ABSENT = "not in the page";
const SAMPLED_STRENGTH = 0.5; // where a rank also has single kernels
const DIMMING = 0.45;
const LEAST_BOX = 2;
const LEAST_BOX_WITH_GAP = 5;
const FEWEST_SUMMED = 4; // events within one pixel; fewer are quicker to blend one by one
const LEAST_LABELLED = { width: 40, height: 13 };

/** List the parts of low..high that lie outside some sorted stretches. */
function outside([low, high], stretches) {
  const parts = [];
  for (const [start, end] of [...stretches, [high, high]]) {
    if (Math.min(start, high) > low) {
      parts.push([low, Math.min(start, high)]);
    }
    low = Math.max(low, end);
  }
  return parts;
}

/**
 * Split a row into bands. A rank's has compute above and communication below, unless thin.
 * A band's `samples` names the array that it takes from the rank's overview rows.
 */
function bandsOf({ rank, stream, top, height }, isThin) {
  if (isThin) {
    return [{ top, height, samples: "either" }];
  }
  if (stream !== undefined) {
    return [{ top: top + 1, height: height - 2, track: rank.detail.onStream(stream) }];
  }
  const half = height / 2 - 2;
  return [
    { top: top + 2, height: half, track: rank.detail?.computing, samples: "upper" },
    { top: top + 2 + half, height: half, track: rank.detail?.communicating, samples: "lower" },
  ];
}

/** One painting of the rows that are scrolled into view. */
class TrackPainter {
  /** `scene` has job, rows, view, width, height, scrolled, lit and showsPath. */
  constructor(canvas, scene) {
    Object.assign(this, scene);
    this.context = prepared(canvas, this.width, this.height);
    this.colours = palette(this.job.inks);
    this.x = scaleOf(this.view, this.width);
    this.blend = new Blend(this.width, this.height);
  }

  #bands(row) {
    return bandsOf({ ...row, top: row.top - this.scrolled }, this.rows.areThin);
  }

  /** Blend the samples of a stretch. Neighbours of one colour are added as one. */
  #stretchOfOverview(sampled, band, [low, high], strength) {
    const { start, interval } = sampled;
    const codes = sampled[band.samples];
    const first = Math.max(Math.floor((low - start) / interval), 0);
    const stop = Math.min(Math.ceil((high - start) / interval), codes.length);
    let from = this.x(Math.max(start + first * interval, low));
    for (let next = first + 1; next <= stop; next++) {
      const code = codes[next - 1];
      if (next === stop || codes[next] !== code) {
        const to = this.x(Math.min(start + next * interval, high));
        if (code) {
          this.blend.add(from, to, this.colours[code].rgb, strength);
        }
        from = to;
      }
    }
  }

  /** Paint samples where the band has no single kernels, from the finest overview row there. */
  #samples(rank, band) {
    let left = band.track ? outside(this.view, rank.detail.covered) : [this.view];
    for (const sampled of [...rank.overview].reverse()) {
      left.forEach((part) =>
        this.#stretchOfOverview(sampled, band, part, band.track ? SAMPLED_STRENGTH : 1),
      );
      left = left.flatMap((part) => outside(part, [[sampled.start, sampled.end]]));
    }
  }

  /** Split an event into its waiting and the rest, each as [from, to, colour]. */
  #parts(detail, event) {
    const code = detail.events.ink[event];
    const from = this.x(detail.start[event]);
    const arrived = this.x(detail.start[event] + detail.wait[event]);
    const rest = [arrived, this.x(detail.end[event]), this.colours[code]];
    return arrived > from
      ? [[from, arrived, this.colours[this.job.inks[code].waiting]], rest]
      : [rest];
  }

  #box(detail, event, { top, height }) {
    const { context } = this;
    const parts = this.#parts(detail, event);
    const left = parts[0][0];
    const width = parts.at(-1)[1] - left;
    const right = left + Math.max(width - (width >= LEAST_BOX_WITH_GAP ? 1 : 0), 1);
    for (const [from, , colour] of parts) {
      context.fillStyle = colour.css;
      context.fillRect(from, top, Math.max(right - from, 0), height);
    }
    if (width >= LEAST_LABELLED.width && height >= LEAST_LABELLED.height) {
      const name = detail.labelOf(event);
      const [[from, to, colour]] = parts.sort((a, b) => b[1] - b[0] - (a[1] - a[0]));
      const textLeft = Math.max(from, 0) + 3;
      const room = Math.floor((to - textLeft) / CHARACTER_WIDTH);
      context.fillStyle = colour.text;
      context.fillText(
        room > 3 ? shortened(name, room) : "",
        textLeft,
        top + height / 2 + 0.5,
        to - textLeft,
      );
    }
  }

  #event(detail, event, band) {
    const [low, high] = this.view;
    if (detail.events.duration[event] < (LEAST_BOX * (high - low)) / this.width) {
      this.#parts(detail, event).forEach(([from, to, { rgb }]) => this.blend.add(from, to, rgb));
    } else if (detail.end[event] >= low) {
      this.#box(detail, event, band);
    }
  }

  /**
   * Paint a band's events. Those that lie wholly within one pixel are blended at once, from the
   * track's running totals. So the work grows with the width, and not with the number of kernels.
   */
  #events(band) {
    const { track } = band;
    const { detail, events, latestEnd } = track;
    const [low, high] = this.view;
    const nsPerPixel = (high - low) / this.width;
    const [first, stop] = track.around(low, high);
    let index = first;
    while (index < stop) {
      const pixel = Math.floor((detail.start[events[index]] - low) / nsPerPixel);
      const edge = low + (pixel + 1) * nsPerPixel;
      const isCrowded = latestEnd[index + FEWEST_SUMMED - 1] <= edge;
      if (isCrowded && pixel >= 0 && pixel < this.width) {
        const next = track.countEndedBy(edge);
        for (const { code, before } of track.totals) {
          const part = (before[next] - before[index]) / nsPerPixel;
          this.blend.addToPixel(pixel, part, this.colours[code].rgb);
        }
        index = next;
      } else {
        this.#event(detail, events[index++], band);
      }
    }
  }

  /** Shade where a stream's kernels are not in the page. It has no samples, and would look idle. */
  #absence({ track, top, height }) {
    const { context } = this;
    for (const [start, end] of outside(this.view, track.detail.covered)) {
      const left = this.x(start);
      const width = this.x(end) - left;
      context.fillStyle = theme().palest;
      context.fillRect(left, top, width, height);
      if (width > (ABSENT.length + 2) * CHARACTER_WIDTH) {
        context.fillStyle = theme().muted;
        context.fillText(ABSENT, left + CHARACTER_WIDTH, top + height / 2);
      }
    }
  }

  #row(row) {
    for (const band of this.#bands(row)) {
      if (band.samples) {
        this.#samples(row.rank, band);
      } else if (!this.job.hasAllTime) {
        this.#absence(band);
      }
      if (band.track) {
        this.#events(band);
      }
      this.blend.finishBand(band.top, band.height);
    }
    if (!this.rows.areThin && row.stream === undefined) {
      this.context.fillStyle = theme().palest;
      this.context.fillRect(0, row.top - this.scrolled, this.width, 1);
    }
  }

  /** Tint each stall on the ranks at fault, or else on all. */
  #stalls() {
    this.context.fillStyle = `${ALARM}22`;
    for (const { start_ns, end_ns, ranks } of this.job.stalls) {
      const all = [{ top: 0, height: this.rows.height }];
      for (const row of ranks.length ? ranks.flatMap((rank) => this.rows.of(rank)) : all) {
        const left = this.x(start_ns);
        this.context.fillRect(left, row.top - this.scrolled, this.x(end_ns) - left, row.height);
      }
    }
  }

  /** Outline a member's kernel. If that is not in the page, outline the whole call, dashed. */
  #light({ rank, call, event }) {
    const { context } = this;
    const { detail } = rank;
    const hasKernel = event !== NONE;
    const [start, end] = hasKernel
      ? [detail.start[event], detail.end[event]]
      : [call.start, call.end];
    const stream = hasKernel ? detail.events.stream[event] : undefined;
    for (const row of this.rows.of(rank.number)) {
      if (row.stream === undefined || row.stream === stream) {
        const band = this.#bands(row).at(!hasKernel || detail.colourOf(event).isRole ? -1 : 0);
        if (hasKernel) {
          this.#box(detail, event, band);
        }
        context.setLineDash(hasKernel ? [] : [4, 3]);
        context.strokeRect(
          this.x(start),
          band.top,
          Math.max(this.x(end) - this.x(start), 1),
          band.height,
        );
      }
    }
    context.setLineDash([]);
  }

  #selection() {
    const { context } = this;
    const isCallInView = ({ call }) => call && call.end > this.view[0] && call.start < this.view[1];
    if (this.lit.some(isCallInView)) {
      context.fillStyle = `rgba(${channels(theme().card)}, ${DIMMING})`;
      context.fillRect(0, 0, this.width, this.height);
    }
    context.strokeStyle = theme().ink;
    context.lineWidth = this.rows.areThin ? 0.5 : 1.5;
    this.lit.forEach((member) => this.#light(member));
  }

  /** Draw the critical path along the ranks that it is on. It breaks off at a hidden rank. */
  #path() {
    const { context } = this;
    const { rank, start, end } = this.job.path;
    context.beginPath();
    let isJoined = false;
    for (const [segment, number] of rank.entries()) {
      const [row] = this.rows.of(number);
      if (row) {
        const y = row.top + row.height / 2 - this.scrolled;
        context[isJoined ? "lineTo" : "moveTo"](this.x(start[segment]), y);
        context.lineTo(this.x(end[segment]), y);
      }
      isJoined = Boolean(row);
    }
    context.strokeStyle = ALARM;
    context.lineWidth = 2;
    context.stroke();
  }

  paint() {
    const isScrolledTo = (row) =>
      row.top + row.height > this.scrolled && row.top < this.scrolled + this.height;
    this.#stalls();
    this.rows.all.filter(isScrolledTo).forEach((row) => this.#row(row));
    this.blend.drawOn(this.context);
    this.#selection();
    if (this.showsPath) {
      this.#path();
    }
    if (this.band) {
      this.context.fillStyle = `${theme().ink}33`;
      this.context.fillRect(this.band[0], 0, this.band[1] - this.band[0], this.height);
    }
  }
}

// Paints the timeline's three canvases. Sizes are in the page's pixels.
//
// What is wider than a pixel is a box. All that is narrower is blended by how much of each pixel
// it covers, so that a stretch looks as busy as it is at any zoom.

const ALARM = "#D6402F";
const ABSENT = "not in the page";
const FONT = "11px Inter, system-ui, sans-serif";
const WAITING_STRENGTH = 0.35; // of its role's colour
const FAINTEST = 0.15; // so that no lone kernel vanishes
const SAMPLED_STRENGTH = 0.5; // where a rank also has single kernels
const DIMMING = 0.45;
const LEAST_BOX = 2;
const LEAST_BOX_WITH_GAP = 5;
const LEAST_LABELLED = { width: 40, height: 13 };
const CHARACTER_WIDTH = 6.4;
const TICK_SPACING = 110;
const FEWEST_TICKS = 3;
const STEP_BAND = 18;

function channels(colour) {
  return [1, 3, 5].map((index) => parseInt(colour.slice(index, index + 2), 16));
}

/** Return for each colour code its RGB channels, its CSS colour, and a colour for text on it. */
function palette(colourTable) {
  const ground = channels(theme().card);
  return colourTable.map(({ colour, waits }) => {
    const strength = waits ? WAITING_STRENGTH : 1;
    const rgb = channels(colour).map((own, i) => own * strength + ground[i] * (1 - strength));
    const isLight = 0.3 * rgb[0] + 0.6 * rgb[1] + 0.1 * rgb[2] > 128;
    return { rgb, css: `rgb(${rgb})`, text: isLight ? LIGHT.ink : LIGHT.card };
  });
}

/** Clear and size a canvas so that it is sharp on dense screens, and return its context. */
function prepared(canvas, width, height) {
  canvas.width = Math.max(Math.round(width * devicePixelRatio), 1);
  canvas.height = Math.max(Math.round(height * devicePixelRatio), 1);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = FONT;
  context.textBaseline = "middle";
  return context;
}

/** Make a function from a time to an x of 0 to `width`. What is far outside stays just outside. */
function scaleOf([low, high], width) {
  return (time) => Math.min(Math.max(((time - low) / (high - low)) * width, -4), width + 4);
}

/** An image, made a band at a time from stretches of colour. */
class Blend {
  constructor(width, height) {
    this.width = width;
    this.image = new ImageData(width, height);
    this.sums = new Float32Array(4 * width);
  }

  add(from, to, [red, green, blue], strength = 1) {
    const { sums } = this;
    const stop = Math.min(to, this.width);
    for (let pixel = Math.max(Math.floor(from), 0); pixel < stop; pixel++) {
      const part = (Math.min(to, pixel + 1) - Math.max(from, pixel)) * strength;
      sums[4 * pixel] += red * part;
      sums[4 * pixel + 1] += green * part;
      sums[4 * pixel + 2] += blue * part;
      sums[4 * pixel + 3] += part;
    }
  }

  /** Put what was added into those lines, and begin anew. */
  finishBand(top, height) {
    const { sums, image } = this;
    const line = new Uint8ClampedArray(sums.length);
    for (let index = 0; index < sums.length; index += 4) {
      const cover = sums[index + 3];
      if (cover > 0) {
        line[index] = sums[index] / cover;
        line[index + 1] = sums[index + 1] / cover;
        line[index + 2] = sums[index + 2] / cover;
        line[index + 3] = 255 * Math.max(cover, FAINTEST);
      }
    }
    for (let y = Math.max(top, 0); y < Math.min(top + height, image.height); y++) {
      image.data.set(line, y * line.length);
    }
    sums.fill(0);
  }

  drawOn(context) {
    const canvas = element("canvas", { width: this.width, height: this.image.height });
    canvas.getContext("2d").putImageData(this.image, 0, 0);
    context.imageSmoothingEnabled = false;
    context.drawImage(canvas, 0, 0);
  }
}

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

/** Split a row into bands. A rank's has compute above and communication below, unless thin. */
function bandsOf({ rank, stream, top, height }, isThin) {
  if (isThin) {
    return [{ top, height, sample: (sampled, i) => sampled.upper[i] || sampled.lower[i] }];
  }
  if (stream !== undefined) {
    return [{ top: top + 1, height: height - 2, track: rank.detail.onStream(stream) }];
  }
  const half = height / 2 - 2;
  return [
    {
      top: top + 2,
      height: half,
      track: rank.detail?.computing,
      sample: (sampled, i) => sampled.upper[i],
    },
    {
      top: top + 2 + half,
      height: half,
      track: rank.detail?.communicating,
      sample: (sampled, i) => sampled.lower[i],
    },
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

  #stretchOfOverview(sampled, band, [low, high], strength) {
    const first = Math.max(Math.floor((low - sampled.start) / sampled.interval), 0);
    const stop = Math.min((high - sampled.start) / sampled.interval, sampled.upper.length);
    for (let index = first; index < stop; index++) {
      const code = band.sample(sampled, index);
      if (code) {
        const start = sampled.start + index * sampled.interval;
        const from = this.x(Math.max(start, low));
        this.blend.add(
          from,
          this.x(Math.min(start + sampled.interval, high)),
          this.colours[code].rgb,
          strength,
        );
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

  #events(band) {
    const { detail } = band.track;
    const leastBoxNs = (LEAST_BOX * (this.view[1] - this.view[0])) / this.width;
    for (const event of band.track.between(...this.view)) {
      if (detail.events.duration[event] >= leastBoxNs) {
        this.#box(detail, event, band);
      } else {
        this.#parts(detail, event).forEach(([from, to, { rgb }]) => this.blend.add(from, to, rgb));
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
      if (band.sample) {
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
    const isInView = ({ call }) => call && call.end > this.view[0] && call.start < this.view[1];
    if (this.lit.some(isInView)) {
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
    const isInView = (row) =>
      row.top + row.height > this.scrolled && row.top < this.scrolled + this.height;
    this.#stalls();
    this.rows.all.filter(isInView).forEach((row) => this.#row(row));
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

function stepColour(job, { step }) {
  if (job.stallOfStep.has(step)) {
    return ALARM;
  }
  return step % 2 ? theme().empty : theme().palest;
}

/** Paint the axis: the steps in view, and ticks of time. */
function paintAxis(canvas, { job, view, width }) {
  const height = canvas.clientHeight;
  const context = prepared(canvas, width, height);
  const x = scaleOf(view, width);
  for (const step of job.steps) {
    const left = Math.max(x(step.middleStart), 0);
    const room = Math.min(x(step.middleEnd), width) - left;
    const stalls = job.stallOfStep.has(step.step);
    if (room > 0) {
      context.fillStyle = stepColour(job, step);
      context.fillRect(left, 0, Math.max(room, Number(stalls)), STEP_BAND);
      const labels = [`Step ${step.step}${stallText(job, step.step)}`, `${step.step}`, ""];
      const label = labels.find((text) => text.length * CHARACTER_WIDTH + 6 < room) ?? "";
      context.fillStyle = stalls ? LIGHT.card : theme().ink;
      context.fillText(label, left + 4, STEP_BAND / 2 + 1);
    }
  }

  const roughly = ((view[1] - view[0]) * Math.min(TICK_SPACING, width / FEWEST_TICKS)) / width;
  const power = 10 ** Math.floor(Math.log10(roughly));
  const every = [1, 2, 5, 10].map((factor) => factor * power).find((ns) => ns >= 0.8 * roughly);
  const digits = Math.max(Math.ceil(Math.log10(NS_PER_S / every)), 0);
  context.fillStyle = theme().muted;
  for (let time = Math.ceil(view[0] / every) * every; time < view[1]; time += every) {
    const label = secondsText(time, digits);
    context.fillRect(x(time), STEP_BAND + 4, 1, height);
    if (x(time) + context.measureText(label).width + 4 < width) {
      context.fillText(label, x(time) + 4, (STEP_BAND + height) / 2 + 1);
    }
  }
}

/** Paint the whole window's bar: steps, stalls, where single kernels are, and what is in view. */
function paintWhole(canvas, { job, view, width }) {
  const height = canvas.clientHeight;
  const context = prepared(canvas, width, height);
  const x = scaleOf(job.window, width);
  const fill = (colour, start, end, top, leastWidth = 0) => {
    context.fillStyle = colour;
    context.fillRect(x(start), top, Math.max(x(end) - x(start), leastWidth), height - top);
  };
  fill(theme().palest, ...job.window, 0);
  job.steps.forEach((step) => fill(stepColour(job, step), step.middleStart, step.middleEnd, 0));
  job.stalls.forEach((stall) => fill(ALARM, stall.start_ns, stall.end_ns, 0, 2));
  if (!job.hasAllTime) {
    job.detailed[0].detail.covered.forEach((part) => fill(theme().muted, ...part, height - 3, 1));
  }
  context.strokeStyle = theme().ink;
  context.lineWidth = 2;
  context.strokeRect(x(view[0]) + 1, 1, Math.max(x(view[1]) - x(view[0]) - 2, 1), height - 2);
}

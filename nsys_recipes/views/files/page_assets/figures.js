// Draws the Plotly figures, in the page's theme and for its width. Sizes are in pixels.

const MOST_BARS = 200;
const NARROW = 560;
const PAPER_WIDTH = 680;
const NARROW_PIE_HEIGHT = 300;
const ROOM_FOR_LEGEND = 70;
const ROOM_FOR_COLOUR_BAR = 70;
const ROOM_FOR_AXIS = 48;
const ROOM_FOR_TITLE_LINE = 16;
const LEAST_MARGIN = 10;

/** Copy a figure with some colours replaced. Long lists of numbers are shared, not copied. */
function recoloured(value, replacements) {
  if (typeof value === "string") {
    return replacements.get(value) ?? value;
  }
  if (Array.isArray(value)) {
    return value.map((item) => recoloured(item, replacements));
  }
  if (value === null || typeof value !== "object") {
    return value;
  }
  const isData = (key) => ["x", "y", "z", "text", "customdata"].includes(key);
  const entries = Object.entries(value);
  return Object.fromEntries(
    entries.map(([key, item]) => [key, isData(key) ? item : recoloured(item, replacements)]),
  );
}

/** Turn a trace of many upright bars into a stepped area, which looks the same and is one shape. */
function asSteps(trace) {
  if (trace.type !== "bar" || trace.orientation === "h" || trace.x.length <= MOST_BARS) {
    return trace;
  }
  const line = { shape: "hvh", width: 0 };
  const fillcolor = trace.marker.color;
  return { ...trace, type: "scatter", mode: "lines", stackgroup: "bars", line, fillcolor };
}

function stackPies({ data, layout }) {
  for (const pie of data) {
    pie.domain = { row: pie.domain.row * layout.grid.columns + pie.domain.column, column: 0 };
  }
  layout.grid = { rows: data.length, columns: 1, ygap: layout.grid.ygap };
  layout.height = data.length * NARROW_PIE_HEIGHT;
}

/** Move what stands beside a plot above it, so that on a narrow screen it keeps the whole width. */
function makeNarrow(figure) {
  const { data, layout } = figure;
  if (layout.grid) {
    stackPies(figure);
  } else {
    layout.margin.l = Math.min(layout.margin.l, ROOM_FOR_AXIS);
    layout.margin.r = LEAST_MARGIN;
  }
  if (layout.showlegend ?? data.some((trace) => trace.type === "bar")) {
    layout.height += ROOM_FOR_LEGEND;
  }
  const withColourBars = data.filter((trace) => trace.colorbar);
  for (const { colorbar } of withColourBars) {
    // Placed by the plot, it would push the margin, and Plotly then misplaces the axis's title.
    const atTheTop = { y: 1, yref: "container", yanchor: "top" };
    Object.assign(colorbar, { orientation: "h", thickness: 8 }, atTheTop);
    colorbar.title.side = "bottom";
  }
  if (withColourBars.length) {
    layout.height += ROOM_FOR_COLOUR_BAR;
    layout.margin.t += ROOM_FOR_COLOUR_BAR;
  }
  for (const annotation of layout.annotations ?? []) {
    Object.assign(annotation, { text: annotation.text.replace(": ", "<br>"), align: "left" });
    annotation.font = { size: 10 };
  }
  layout.margin.t += layout.annotations ? ROOM_FOR_TITLE_LINE : 0;
  if (layout.xaxis?.dtick) {
    Object.assign(layout.xaxis, { dtick: undefined, nticks: 8 });
  }
}

class Figure {
  /** `themed` has the colours in the figure that stand for the theme's. */
  constructor(plot, figure, themed) {
    this.plot = plot;
    this.figure = figure;
    this.themed = themed;
    this.buttons = [...plot.parentElement.querySelectorAll(".choices button")];
    this.chosen = this.buttons.findIndex((button) => button.ariaPressed === "true");
    for (const [number, button] of this.buttons.entries()) {
      button.addEventListener("click", () => this.choose(number));
    }
  }

  choose(chosen) {
    this.chosen = chosen;
    this.buttons.forEach((button, number) => (button.ariaPressed = number === chosen));
    const caption = this.plot.parentElement.querySelector("figcaption");
    caption.textContent = this.figure.choices[chosen].caption;
    this.draw();
  }

  /** Return only the chosen button's traces, with that choice's changes to the layout. */
  #chosenPart() {
    const { data, layout, choices } = this.figure;
    if (!choices.length) {
      return { data, layout };
    }
    const { visible, changes } = choices[this.chosen];
    const changed = structuredClone(layout);
    for (const [path, value] of Object.entries(changes)) {
      const keys = path.split(".");
      const last = keys.pop();
      keys.reduce((part, key) => part[key], changed)[last] = value;
    }
    const shown = data.filter((_, number) => visible[number]);
    return { data: shown.map((trace) => ({ ...trace, visible: true })), layout: changed };
  }

  draw() {
    const width = isOnPaper() ? PAPER_WIDTH : this.plot.clientWidth;
    const look = [width, theme().ink, this.chosen].join();
    if (look === this.look) {
      return;
    }
    this.look = look;
    const names = Object.keys(this.themed);
    const replacements = new Map(names.map((name) => [this.themed[name], theme()[name]]));
    const figure = recoloured(this.#chosenPart(), replacements);
    figure.data = figure.data.map(asSteps);
    const { data, layout } = figure;
    layout.width = width;
    if (data.every((trace) => trace.colorbar)) {
      layout.margin.t = LEAST_MARGIN;
    }
    if (width < NARROW) {
      makeNarrow(figure);
    }
    const canZoom = !layout.grid && width >= NARROW;
    layout.dragmode = canZoom ? "zoom" : false; // on a phone, a drag must scroll the page
    layout.modebar = { bgcolor: theme().card, color: theme().muted, activecolor: theme().ink };
    startPlotly();
    Plotly.react(this.plot, data, layout, {
      displaylogo: false,
      modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
      displayModeBar: canZoom ? "hover" : false,
    });
  }
}

function pause() {
  return new Promise((resolve) => setTimeout(resolve));
}

/** Start Plotly on first use. That takes a second, so it waits until the rest of the page works. */
function startPlotly() {
  if (!window.Plotly) {
    document.body.append(element("script", { text: document.getElementById("plotly").text }));
  }
}

/** Draw the figures one at a time, so that the page stays responsive. */
async function drawFigures({ figures, themed }) {
  const all = figures.map(
    (figure, number) => new Figure(document.getElementById(`figure-${number}`), figure, themed),
  );
  const redraw = () => all.forEach((figure) => figure.draw());
  onNewLook(redraw);
  addEventListener("resize", redraw);
  for (const figure of all) {
    await pause();
    figure.draw();
  }
}

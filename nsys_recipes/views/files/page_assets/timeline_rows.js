// The timeline's rows: which there are, where each lies, and their labels. Sizes are in pixels.
// A row is { rank, top, height }, and a `stream` if it is one of an opened rank.

const FEW_RANKS = 16;
const ROOMY_ROW = 32;
const TIGHT_ROW = 20;
const STREAM_ROW = 20;

// Beyond so many, ranks get thin rows that fill one screen. None gets less than a pixel.
const MOST_FULL_ROWS = 64;
const ONE_SCREEN = 560;
const ROOM_FOR_A_LABEL = 24;

/** List a row's tracks from the top. A rank's own row has compute and communication. */
function tracksOf({ rank: { detail }, stream }) {
  if (!detail) {
    return [];
  }
  return stream === undefined
    ? [detail.computing, detail.communicating]
    : [detail.onStream(stream)];
}

class Rows {
  constructor(ranks, opened) {
    this.areThin = ranks.length > MOST_FULL_ROWS;
    const fullHeight = ranks.length <= FEW_RANKS ? ROOMY_ROW : TIGHT_ROW;
    const rankHeight = this.areThin
      ? Math.max(Math.floor(ONE_SCREEN / ranks.length), 1)
      : fullHeight;
    this.all = [];
    this.byRank = new Map();
    this.height = 0;
    for (const rank of ranks) {
      this.#add({ rank, height: rankHeight });
      if (opened.has(rank) && !this.areThin) {
        rank.detail.streams.forEach((stream) => this.#add({ rank, stream, height: STREAM_ROW }));
      }
    }
  }

  #add(row) {
    row.top = this.height;
    this.height += row.height;
    this.all.push(row);
    this.byRank.set(row.rank.number, [...this.of(row.rank.number), row]);
  }

  /** List a rank's own row, and then those of its streams. */
  of(number) {
    return this.byRank.get(number) ?? [];
  }

  at(y) {
    return this.all[firstWhere(this.all.length, (row) => this.all[row].top > y) - 1];
  }

  #label(row, number, opened, toggle) {
    const { rank, stream } = row;
    if (stream !== undefined) {
      const label = element("div", {}, streamName(stream));
      label.dataset.stream = stream;
      return label;
    }
    const name = `Rank ${rank.number}`;
    if (this.areThin) {
      const every = 2 ** Math.ceil(Math.log2(ROOM_FOR_A_LABEL / row.height));
      return element("div", { className: "thin" }, number % every ? "" : name);
    }
    if (!rank.detail) {
      return element("div", {}, name);
    }
    return element("button", { ariaExpanded: opened.has(rank), onclick: () => toggle(rank) }, name);
  }

  /** Make a label element for each row. A click on a rank calls `toggle` with it. */
  labels(opened, toggle) {
    return this.all.map((row, number) => {
      const label = this.#label(row, number, opened, toggle);
      label.dataset.rank = row.rank.number;
      label.style.height = `${row.height}px`;
      return label;
    });
  }
}

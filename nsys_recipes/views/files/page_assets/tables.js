// Lets a reader sort, search and page through all rows of each table.
// A cell is its text, or { text, full, link, value }: see `Cell` in elements.py.

// Fewer rows than this are read at a glance.
const FEWEST_ROWS_TO_SEARCH = 13;

const LEADING_NUMBER = /^[-+]?[\d,]*\.?\d+(?:e[-+]?\d+)?/;
const NATURAL_ORDER = new Intl.Collator("en", { numeric: true });

// In a list of ranks or streams, such as "0-3, 8".
const RUN_OF_NUMBERS = /\b(\d+)-(\d+)\b/g;

function partsOf(cell) {
  return { full: [], ...(typeof cell === "string" ? { text: cell } : cell) };
}

/** Return the number by which a cell sorts. NaN if it has none, as with "unknown". */
function numberIn({ text, value }) {
  return value ?? Number(LEADING_NUMBER.exec(text)?.[0].replaceAll(",", ""));
}

/**
 * Make the test of whether a cell's text has a word of a search.
 *
 * A whole number is taken for a rank or the like: 173 is in "168-175", but not in 1730 or 0.173.
 */
function searchFor(word) {
  if (!/^\d+$/.test(word)) {
    return (text) => text.includes(word);
  }
  const alone = new RegExp(String.raw`(?<!\d|\d\.)${word}(?!\d|\.\d)`);
  const number = Number(word);
  const holdsIt = ([, first, last]) => Number(first) <= number && number <= Number(last);
  return (text, isNumeric) =>
    isNumeric
      ? alone.test(text.replaceAll(",", ""))
      : alone.test(text) || [...text.matchAll(RUN_OF_NUMBERS)].some(holdsIt);
}

/** Make a cell's content, as the macro `content` of views.html does. */
function cellContent({ text, full, link }) {
  if (full.length) {
    const summary = element("summary", { className: "nr-more" }, text);
    const lines = full.map((line) => element("div", { className: "nr-full" }, line));
    return element("details", {}, summary, ...lines);
  }
  return link ? element("a", { href: link }, text) : text;
}

class Table {
  #sortedBy = null; // { column, sign }
  #searches = []; // one for each word
  #page = 0;

  constructor(frame, data) {
    this.data = data;
    this.scroller = frame.querySelector(".nr-scroll");
    this.body = frame.querySelector("tbody");
    this.headings = [...frame.querySelectorAll("th")];
    this.isNumeric = this.headings.map((heading) => heading.classList.contains("nr-number"));
    this.order = [...data.rows.keys()];
    if (data.rows.length > 1) {
      this.headings.forEach((heading, column) => this.#addSorting(heading, column));
    }
    if (data.rows.length > data.pageSize || data.rows.length >= FEWEST_ROWS_TO_SEARCH) {
      this.#addControls(frame);
    }
    this.#show();
  }

  /** If the columns do not fit side by side, show each row as a block of labelled values. */
  fit() {
    const { classList } = this.scroller;
    classList.remove("stacked");
    classList.toggle("stacked", this.scroller.scrollWidth > this.scroller.clientWidth);
  }

  #addSorting(heading, column) {
    if (heading.textContent) {
      const button = element("button", { title: "Sort" }, heading.textContent);
      button.addEventListener("click", () => this.#sort(column));
      heading.replaceChildren(button);
    }
  }

  #addControls(frame) {
    const template = document.getElementById("table-controls");
    this.controls = template.content.firstElementChild.cloneNode(true);
    frame.prepend(this.controls);
    this.controls.querySelector("input").addEventListener("input", ({ target }) => {
      this.#searches = target.value.toLowerCase().split(/\s+/).filter(Boolean).map(searchFor);
      this.#select();
    });
    for (const button of this.controls.querySelectorAll("button")) {
      button.addEventListener("click", () => {
        this.#page += Number(button.dataset.turn);
        this.#show();
      });
    }
  }

  /** Sort by a column: numbers down, text up. A second click reverses it, and a third undoes it. */
  #sort(column) {
    const firstSign = this.isNumeric[column] ? -1 : 1;
    if (this.#sortedBy?.column !== column) {
      this.#sortedBy = { column, sign: firstSign };
    } else {
      this.#sortedBy = this.#sortedBy.sign === firstSign ? { column, sign: -firstSign } : null;
    }
    this.headings.forEach((heading) => heading.removeAttribute("aria-sort"));
    if (this.#sortedBy) {
      const direction = this.#sortedBy.sign > 0 ? "ascending" : "descending";
      this.headings[column].setAttribute("aria-sort", direction);
    }
    this.#select();
  }

  /** Make the function that orders rows. Cells without a number come last in either direction. */
  #comparison({ column, sign }) {
    const cells = this.data.rows.map((row) => partsOf(row[column]));
    if (!this.isNumeric[column]) {
      return (a, b) => sign * NATURAL_ORDER.compare(cells[a].text, cells[b].text);
    }
    const numbers = cells.map(numberIn);
    return (a, b) =>
      Number.isNaN(numbers[a]) - Number.isNaN(numbers[b]) || sign * (numbers[a] - numbers[b]) || 0;
  }

  #matches(row) {
    const texts = row.map(partsOf).map(({ text, full }) => [text, ...full].join(" ").toLowerCase());
    return this.#searches.every((isIn) =>
      texts.some((text, column) => isIn(text, this.isNumeric[column])),
    );
  }

  #select() {
    const { rows } = this.data;
    this.order = [...rows.keys()].filter((number) => this.#matches(rows[number]));
    if (this.#sortedBy) {
      this.order.sort(this.#comparison(this.#sortedBy));
    }
    this.#page = 0;
    this.#show();
  }

  #cell(cell, column) {
    const parts = partsOf(cell);
    const wrapping = parts.text.length <= this.data.longestUnwrapped ? "nr-whole" : "nr-long";
    const kind = this.isNumeric[column] ? "nr-number nr-whole" : wrapping;
    const made = element("td", { className: `nr-cell ${kind}` }, cellContent(parts));
    made.dataset.heading = this.headings[column].textContent;
    made.classList.toggle("blank", !parts.text);
    return made;
  }

  /** Make a row's element. A tree is only indented while it is neither sorted nor searched. */
  #row(number) {
    const { rows, colours, indents } = this.data;
    const cells = rows[number].map((cell, column) => this.#cell(cell, column));
    if (colours.length) {
      cells[0].prepend(swatch(colours[number]));
    }
    if (indents[number] && !this.#sortedBy && !this.#searches.length) {
      cells[0].style.paddingLeft = `${0.5 + indents[number]}em`;
    }
    return element("tr", {}, ...cells);
  }

  get #shown() {
    const first = this.#page * this.data.pageSize;
    return { first, stop: Math.min(first + this.data.pageSize, this.order.length) };
  }

  #showPosition() {
    const { first, stop } = this.#shown;
    const [previous, next] = this.controls.querySelectorAll("button");
    previous.disabled = first === 0;
    next.disabled = stop === this.order.length;
    const position = `${counted(first + 1)}–${counted(stop)} of ${counted(this.order.length)}`;
    this.controls.querySelector("output").value = stop ? position : "No row matches";
  }

  #show() {
    const { first, stop } = this.#shown;
    this.body.replaceChildren(...this.order.slice(first, stop).map((number) => this.#row(number)));
    if (this.controls) {
      this.#showPosition();
    }
    this.fit();
  }
}

function setUpTables({ tables }) {
  const all = tables.map(
    (data, number) => new Table(document.getElementById(`table-${number}`), data),
  );
  addEventListener("resize", () => all.forEach((table) => table.fit()));
}

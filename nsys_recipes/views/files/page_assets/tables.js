// Lets a reader sort, search and page through all rows of each table.
// A cell is its text, or [text, the full text that it opens into, a link].

// Fewer rows than this are read at a glance.
const FEWEST_ROWS_TO_SEARCH = 13;

const LEADING_NUMBER = /^([-+]?[\d,]*\.?\d+(?:e[-+]?\d+)?)(?: ([kMGT])B)?/;
const SIZE_UNITS = { k: 1e3, M: 1e6, G: 1e9, T: 1e12 };
const NATURAL_ORDER = new Intl.Collator("en", { numeric: true });

function partsOf(cell) {
  const [text, full, link] = typeof cell === "string" ? [cell] : cell;
  return { text, full, link };
}

/** Parse the number that a text begins with. NaN if there is none, as in "unknown". */
function numberIn(text) {
  const found = LEADING_NUMBER.exec(text);
  return found ? Number(found[1].replaceAll(",", "")) * (SIZE_UNITS[found[2]] ?? 1) : NaN;
}

/** Make a cell's content, as the macro `content` of views.html does. */
function cellContent({ text, full, link }) {
  if (full) {
    const summary = element("summary", { className: "nr-more" }, text);
    return element("details", {}, summary, element("div", { className: "nr-full" }, full));
  }
  return link ? element("a", { href: link }, text) : text;
}

class Table {
  #sortedBy = null; // { column, sign }
  #words = [];
  #page = 0;

  constructor(frame, data) {
    this.data = data;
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
      this.#words = target.value.toLowerCase().split(/\s+/).filter(Boolean);
      this.#select();
    });
    for (const button of this.controls.querySelectorAll("button")) {
      button.addEventListener("click", () => {
        this.#page += Number(button.dataset.turn);
        this.#show();
      });
    }
    this.#showPosition();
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
    const texts = this.data.rows.map((row) => partsOf(row[column]).text);
    if (!this.isNumeric[column]) {
      return (a, b) => sign * NATURAL_ORDER.compare(texts[a], texts[b]);
    }
    const numbers = texts.map(numberIn);
    return (a, b) =>
      Number.isNaN(numbers[a]) - Number.isNaN(numbers[b]) || sign * (numbers[a] - numbers[b]) || 0;
  }

  #matches(row) {
    const text = row.flatMap((cell) => Object.values(partsOf(cell)).slice(0, 2)).join(" ");
    return this.#words.every((word) => text.toLowerCase().includes(word));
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
    return element("td", { className: `nr-cell ${kind}` }, cellContent(parts));
  }

  /** Make a row's element. A tree is only indented while it is neither sorted nor searched. */
  #row(number) {
    const { rows, colours, indents } = this.data;
    const cells = rows[number].map((cell, column) => this.#cell(cell, column));
    if (colours.length) {
      cells[0].prepend(swatch(colours[number]));
    }
    if (indents[number] && !this.#sortedBy && !this.#words.length) {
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
  }
}

function setUpTables({ tables }) {
  tables.forEach((data, number) => new Table(document.getElementById(`table-${number}`), data));
}

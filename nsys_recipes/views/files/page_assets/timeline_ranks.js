// The two controls that choose the timeline's ranks: a list, and a box for typing numbers.
// Only one of them counts at a time, so that neither can hide a rank that the other asks for.

const NEIGHBOURS = 8; // shown on either side of a rank that has no kernels in the page

/** Turn a text such as "0-3, 8" into a test of rank numbers. Without any number, all pass. */
function rankFilter(text) {
  const runs = [...text.matchAll(/(\d+)(?:\s*[-–]\s*(\d+))?/g)];
  const holds = (number, [, first, last = first]) =>
    Math.min(first, last) <= number && number <= Math.max(first, last);
  return (number) => !runs.length || runs.some((run) => holds(number, run));
}

class RankChoice {
  constructor(job, list, box, onChange) {
    Object.assign(this, { job, list, box });
    list.append(
      new Option(`All ${counted(job.ranks.size)} ranks`, "all"),
      new Option(`The ${job.detailed.length} with kernels`, "detailed"),
      element("option", { value: "typed", hidden: true }, "These ranks:"),
    );
    list.hidden = job.detailed.length === job.ranks.size;
    box.hidden = job.ranks.size === 1;
    list.addEventListener("change", () => {
      box.value = "";
      onChange();
    });
    box.addEventListener("input", () => {
      list.value = box.value ? "typed" : "all";
      onChange();
    });
  }

  get state() {
    return { which: this.list.value, typed: this.box.value };
  }

  set state({ which, typed = "" }) {
    this.list.value = which;
    this.box.value = typed;
  }

  get ranks() {
    if (this.list.value === "detailed") {
      return this.job.detailed;
    }
    const isWanted = rankFilter(this.box.value);
    return [...this.job.ranks.values()].filter((rank) => isWanted(rank.number));
  }

  /** Choose ranks that include this one, and are few enough to get rows of full height. */
  include({ number, detail }) {
    if (this.job.ranks.size <= MOST_FULL_ROWS) {
      this.state = { which: "all" };
    } else if (detail) {
      this.state = { which: "detailed" };
    } else {
      const typed = `${Math.max(number - NEIGHBOURS, 0)}-${number + NEIGHBOURS}`;
      this.state = { which: "typed", typed };
    }
  }
}

// The controls that take the timeline to a step: a list, and buttons for the previous and the next.

const WHOLE_WINDOW = "window";

function stepOption(job, { step, kind }) {
  const notes = [
    ["train", "unknown"].includes(kind) ? "" : kind,
    step === job.typicalStep ? "typical" : "",
    step === job.path.step ? "has the critical path" : "",
    job.hasKernelsOf(step) ? "" : "sampled",
  ];
  const text = [`Step ${step}${stallText(job, step)}`, ...notes.filter(Boolean)].join(", ");
  return new Option(text, step);
}

class StepChoice {
  constructor(timeline) {
    const { job, control } = timeline;
    this.timeline = timeline;
    this.steps = job.steps;
    this.list = control("step");
    const between = element("option", { value: "", hidden: true }, "Go to…");
    this.list.append(between, new Option("The whole window", WHOLE_WINDOW));
    job.steps.forEach((step) => this.list.append(stepOption(job, step)));
    control("earlier").hidden = control("later").hidden = job.steps.length <= 1;

    this.list.addEventListener("change", () => this.show(this.list.value));
    control("earlier").addEventListener("click", () => this.#turn(-1));
    control("later").addEventListener("click", () => this.#turn(1));
  }

  /** Show the step of that number, or WHOLE_WINDOW. */
  show(number) {
    const step = this.steps.find((each) => String(each.step) === String(number));
    this.timeline.show(...(step ? [step.start, step.end] : this.timeline.job.window), MARGIN);
    this.list.value = number;
  }

  #turn(direction) {
    const { steps, timeline } = this;
    const chosen = steps.findIndex(({ step }) => String(step) === this.list.value);
    const around = firstWhere(steps.length, (index) => steps[index].middleEnd > timeline.middle);
    const next = (chosen === NONE ? around : chosen) + direction;
    this.show(steps[Math.min(Math.max(next, 0), steps.length - 1)].step);
  }
}

// Paints what lies above the timeline's rows: the axis, and the bar of the whole window.

const TICK_SPACING = 110;
const FEWEST_TICKS = 3;
const STEP_BAND = 18;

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

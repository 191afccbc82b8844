// What the timeline's colours mean, and what can be seen of its critical path.

/** Make the legend's entries: the job's colours, stalls, and the path if it is shown. */
function legendEntries(job, showsPath) {
  const colours = palette(job.inks);
  const used = [...job.inks.entries()].filter(([code]) => code && job.usedInks.has(code));
  const entries = used.map(([code, { title, waits }]) =>
    element("span", {}, swatch(colours[code].css), waits ? `${title} waiting` : title),
  );
  if (job.stalls.length) {
    entries.push(element("span", {}, swatch(ALARM), "Stall"));
  }
  if (showsPath) {
    entries.push(element("span", { className: "line" }, swatch(ALARM), "Critical path"));
  }
  return entries;
}

/** Say which step the critical path is of, and why any of it is not drawn: { text, isMissed }. */
function pathNote({ job: { path }, rows, view: [low, high] }) {
  const step = path.step === null ? "one step" : `step ${path.step}`;
  const inView = path.rank.filter((_, row) => path.start[row] < high && low < path.end[row]);
  if (!inView.length) {
    const text = `The critical path is known for ${step} only, and is not in view.`;
    return { text, isMissed: true };
  }
  const hidden = [...new Set(inView)].filter((number) => !rows.of(number).length);
  if (hidden.length) {
    const text = `The critical path of ${step} also runs on ${ranksText(hidden)}, not shown here.`;
    return { text, isMissed: true };
  }
  const text = `The critical path is the work that makes ${step} as long as it is.`;
  return { text, isMissed: false };
}

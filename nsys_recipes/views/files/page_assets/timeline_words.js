// What the timeline says of the things in it.

const NS_PER_S = 1e9;
const TIME_UNITS = { s: NS_PER_S, ms: 1e6, µs: 1e3 };
const BYTE_UNITS = { GB: 1e9, MB: 1e6, kB: 1e3 };
const LONGEST_IN_A_TIP = 160;
const LONGEST_SPOKEN = 80;
const SPOKEN_FACTS = ["Where", "Phase", "Duration", "Direction", "Waiting", "Step"];
const MOST_MEMBERS_LISTED = 16;
const MOST_RUNS_LISTED = 8;

function inUnits(value, units, leastUnit) {
  const fitting = Object.entries(units).find(([, size]) => Math.abs(value) >= size);
  const [name, size] = fitting ?? [leastUnit, 1];
  return `${Number((value / size).toPrecision(4))} ${name}`;
}

const durationText = (ns) => inUnits(ns, TIME_UNITS, "ns");
const bytesText = (bytes) => inUnits(bytes, BYTE_UNITS, "B");
const secondsText = (ns, digits = 6) => `${(ns / NS_PER_S).toFixed(digits)} s`;

function shortened(text, width) {
  return text.length <= width ? text : `${text.slice(0, width - 1)}…`;
}

/** Format sorted numbers with runs folded: "0-3, 8". */
function numberList(numbers) {
  const runs = [];
  for (const number of numbers) {
    if (runs.at(-1)?.[1] === number - 1) {
      runs.at(-1)[1] = number;
    } else {
      runs.push([number, number]);
    }
  }
  const texts = runs.map(([first, last]) => (first === last ? first : `${first}-${last}`));
  return texts.slice(0, MOST_RUNS_LISTED).join(", ") + (texts[MOST_RUNS_LISTED] ? " and more" : "");
}

/** Name some ranks: "rank 3", or "ranks 0-3, 8". */
function ranksText(numbers) {
  const sorted = [...numbers].sort((a, b) => a - b);
  return `${sorted.length === 1 ? "rank" : "ranks"} ${numberList(sorted)}`;
}

function streamName(stream) {
  return stream === NONE ? "Graphs" : `Stream ${stream}`;
}

function stallText(job, step) {
  const stall = job.stallOfStep.get(step);
  return stall ? `, stalls for ${durationText(stall.length_ns)}` : "";
}

function stageText(job, rank) {
  return job.stages.get(rank.number)?.toString();
}

function stepText(job, rank, time) {
  const step = rank.detail ? rank.detail.stepAt(time) : job.stepAt(time)?.step;
  return step === undefined ? undefined : step + stallText(job, step);
}

/** Say whether a kernel sends or receives. If it does only one, its calls' peers are named. */
function directionText(direction, calls) {
  const preposition = { sends: "to", receives: "from" }[direction];
  const peers = [...new Set(calls.map((call) => call.peer))].filter((peer) => peer !== NONE);
  const namesPeers = preposition && peers.length;
  return namesPeers ? `${direction} ${preposition} ${ranksText(peers)}` : direction;
}

function communicationFacts(job, rank, event) {
  const { detail } = rank;
  const row = detail.communicationRow.get(event);
  if (row === undefined) {
    return {};
  }
  const { operation, bytes, wait, cause } = detail.communication;
  const isMatched = wait[row] !== NONE;
  const calls = detail.callsWhere("event", event);
  const lastRanks = new Set(calls.map((call) => call.last));
  const isPassedOn = cause[row] !== NONE && !lastRanks.has(cause[row]);
  const isMessage = detail.operations[operation[row]] === "send_recv";
  const mayLackMembers =
    isMatched && !isMessage && job.partlyRecorded.includes(detail.communicatorOf(event));
  return {
    Operation: `${detail.colourOf(event).title} ${detail.operations[operation[row]]}`,
    Direction: directionText(detail.directionOf(event), calls),
    Communicator: detail.communicatorOf(event),
    Bytes: bytes[row] === NONE ? "not recorded" : bytesText(bytes[row]),
    Waiting: isMatched ? durationText(wait[row]) : "unknown, as it was not matched",
    Transfer: isMatched ? durationText(detail.events.duration[event] - wait[row]) : undefined,
    "Last to arrive": [...lastRanks].map((last) => `rank ${last}`).join(", "),
    Caution: mayLackMembers ? "a member that was not recorded may have come later still" : "",
    "Traced to": isPassedOn ? `rank ${cause[row]}` : undefined,
  };
}

// A description is { title, facts }. A fact that is empty or undefined is left out.

function describeEvent(job, rank, event) {
  const { detail } = rank;
  const { name, duration, stream, path, operator } = detail.events;
  const start = detail.start[event];
  const title = detail.names[name[event]];
  const fullName = detail.fullNames[name[event]];
  const facts = {
    Where: `rank ${rank.number}, ${streamName(stream[event]).toLowerCase()}`,
    "Pipeline stage": stageText(job, rank),
    Phase: detail.phaseOf(event),
    Duration: durationText(duration[event]),
    ...communicationFacts(job, rank, event),
    Range: detail.paths[path[event]],
    Operator: detail.operators[operator[event]],
    Step: stepText(job, rank, start),
    "In its report at": secondsText(start - rank.zero),
    "Full name": fullName === title ? undefined : fullName,
  };
  return { title, facts };
}

function rankFacts(job, rank, time) {
  return {
    Where: `rank ${rank.number}`,
    "Pipeline stage": stageText(job, rank),
    Step: stepText(job, rank, time),
  };
}

function describeGap(job, rank, time) {
  const { detail } = rank;
  const { since, next } = detail.busy.gapAt(time);
  const isWhole = next !== NONE && detail.covers(since, detail.start[next]);
  const facts = rankFacts(job, rank, time);
  if (isWhole) {
    facts.Duration = durationText(detail.start[next] - since);
    facts["Next kernel"] = detail.names[detail.events.name[next]];
    facts["Its range"] = detail.paths[detail.events.path[next]];
    facts["In its report at"] = secondsText(since - rank.zero);
  }
  return { title: "Empty", facts };
}

/** Describe the sample at that time, from the last overview row that has it, as that is finest. */
function describeSample(job, rank, time) {
  const row = rank.overview.findLast(({ start, end }) => start <= time && time < end);
  if (!row) {
    return { title: "Not captured", facts: { Where: `rank ${rank.number}` } };
  }
  const index = Math.floor((time - row.start) / row.interval);
  const shown = [row.upper[index], row.lower[index]].filter(Boolean).map((code) => job.inks[code]);
  const words = shown.map((entry) => entry.title + (entry.waits ? ", waiting" : ""));
  const facts = {
    ...rankFacts(job, rank, time),
    "In its report at": secondsText(time - rank.zero),
    Sampled: `every ${durationText(row.interval)}; these kernels are not in the page`,
  };
  return { title: words.join(" and ") || "Empty", facts };
}

/** Describe a *thing*, { rank, time, event }: an event, or without one the rank at that time. */
function describeThing(job, { rank, time, event }) {
  if (event !== NONE) {
    return describeEvent(job, rank, event);
  }
  return (rank.detail?.covers(time) ? describeGap : describeSample)(job, rank, time);
}

/** Shorten a description to what is worth reading aloud at each press of a key. */
function spokenText({ title, facts }) {
  const known = SPOKEN_FACTS.filter((name) => facts[name]);
  const sentences = known.map((name) => `${name}: ${facts[name]}.`);
  return [`${shortened(title, LONGEST_SPOKEN)}.`, ...sentences].join(" ");
}

function descriptionElement({ title, facts }, width = Infinity) {
  const known = Object.entries(facts).filter(([, value]) => value);
  const terms = known.flatMap(([name, value]) => [
    element("dt", {}, name),
    element("dd", {}, shortened(String(value), width)),
  ]);
  return element("div", {}, element("b", {}, shortened(title, width)), element("dl", {}, ...terms));
}

function memberCells({ rank, call, event }) {
  const name = rank.number + (call.last === rank.number ? " (last)" : "");
  if (event === NONE) {
    return [name, "not in the page", "", ""];
  }
  const { start, end, wait } = rank.detail;
  const times = [start[event] - call.start, wait[event], end[event] - start[event] - wait[event]];
  return [name, ...times.map(durationText)];
}

/** Tabulate a call's members. Of too many, the last to arrive and those with detail are kept. */
function membersElement(members) {
  const row = (tag, texts) =>
    element(
      "tr",
      {},
      ...texts.map((text) => element(tag, { className: "nr-cell nr-number" }, text)),
    );
  const weight = ({ rank, call, event }) => 2 * (call.last === rank.number) + (event !== NONE);
  const listed = [...members].sort((a, b) => weight(b) - weight(a)).slice(0, MOST_MEMBERS_LISTED);
  const rows = members.filter((member) => listed.includes(member)).map(memberCells);
  const table = element(
    "table",
    { className: "nr-table members" },
    element("thead", {}, row("th", ["Rank", "Arrives after", "Waiting", "Transfer"])),
    element("tbody", {}, ...rows.map((cells) => row("td", cells))),
  );
  const more = members.length - listed.length;
  return element("div", {}, table, more ? `and ${counted(more)} more members` : "");
}

/** Say which ranks and steps have their kernels in the page, if not all do. */
function scopeText(job) {
  const { detailed, hasAllTime } = job;
  if (hasAllTime && detailed.length === job.ranks.size) {
    return "Every kernel of every rank is here.";
  }
  const numbers = numberList(detailed.map((rank) => rank.number));
  const some = `${detailed.length} of ${counted(job.ranks.size)} ranks (${numbers})`;
  const ranks = detailed.length === job.ranks.size ? "all ranks" : some;
  const steps = job.steps.map(({ step }) => step).filter((step) => job.hasKernelsOf(step));
  const part = steps.length
    ? `in steps ${numberList(steps)}`
    : "where the bar above the axis is underlined";
  return (
    `Single kernels are here for ${ranks}, ${hasAllTime ? "throughout" : part}: first those that ` +
    "the findings, the longest waits and the critical path point to. The rest is sampled. " +
    "For other kernels, run again with --start and --end, or with --perfetto."
  );
}

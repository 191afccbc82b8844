// Finds the kernel to which an arrow key moves the selection.
//
// A move takes { rows, view, marked }, the selected thing or null, and a direction, 1 or -1. It
// returns a thing, { rank, stream, time, event }, or null if there is none that way. `stream` is
// that of its row. Moves up and down keep `time`, so that they do not drift sideways.

/** List the tracks of all rows from the top, each as { rank, stream, track }. */
function lanesOf(rows) {
  return rows.all.flatMap((row) =>
    tracksOf(row).map((track) => ({ rank: row.rank, stream: row.stream, track })),
  );
}

/** Find the lane of a selected event: its stream's if it was selected there, or its rank's. */
function laneOf(lanes, { rank, stream, event }) {
  const { detail } = rank;
  const indexOf = (track) => lanes.findIndex((lane) => lane.track === track);
  const ofStream = stream === undefined ? NONE : indexOf(detail.onStream(stream));
  const ofRank = indexOf(detail.colourOf(event).isRole ? detail.communicating : detail.computing);
  return ofStream === NONE ? ofRank : ofStream;
}

/** Take the event in view that is nearest to a time, from the first lane that has any in view. */
function nearestInView(lanes, [low, high], time) {
  for (const { rank, stream, track } of lanes) {
    const event = track.nearest(time, low, high);
    if (event !== NONE) {
      return { rank, stream, time, event };
    }
  }
  return null;
}

function isEvent(thing) {
  return Boolean(thing) && thing.event !== NONE;
}

function isInView({ rank: { detail }, event }, [low, high]) {
  return detail.start[event] <= high && low <= detail.end[event];
}

/** Start near what is selected, or else in mid-view on the rank that a link led to. */
function firstSelection(lanes, { view, marked }, selected) {
  const [low, high] = view;
  const isNear = selected && low <= selected.time && selected.time <= high;
  const time = isNear ? selected.time : (low + high) / 2;
  const own = lanes.filter(({ rank }) => rank.number === (selected?.rank.number ?? marked));
  const ordered = [...own, ...lanes];
  return nearestInView(ordered, view, time) ?? nearestInView(ordered, [-Infinity, Infinity], time);
}

/** Find the lane from which a move starts. NONE if no event that can be seen is selected. */
function startingLane(lanes, view, selected) {
  return isEvent(selected) && isInView(selected, view) ? laneOf(lanes, selected) : NONE;
}

/** Move to the next or the previous event of the same track. */
function alongTrack(scene, selected, direction) {
  const lanes = lanesOf(scene.rows);
  const index = startingLane(lanes, scene.view, selected);
  if (index === NONE) {
    return firstSelection(lanes, scene, selected);
  }
  const { rank, stream, track } = lanes[index];
  const event = track.beside(selected.event, direction);
  return event === NONE ? null : { rank, stream, time: rank.detail.middleOf(event), event };
}

/** Move to the next track below or above that has an event in view. */
function acrossTracks(scene, selected, direction) {
  const lanes = lanesOf(scene.rows);
  const index = startingLane(lanes, scene.view, selected);
  if (index === NONE) {
    return firstSelection(lanes, scene, selected);
  }
  const ahead = direction > 0 ? lanes.slice(index + 1) : lanes.slice(0, index).reverse();
  return nearestInView(ahead, scene.view, selected.time);
}

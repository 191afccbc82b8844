// Turns the mouse, fingers and keys into what they ask of the timeline. Positions are in pixels.

const ZOOM_STEP = 2;
const PAN_STEP = 0.2; // of the width
const ZOOM_PER_SCROLLED_PIXEL = 1.005;
const LEAST_DRAG = 4;

function listenToPointers(canvas, timeline) {
  const pressed = new Map(); // by pointer: where it last was
  let press = null; // { x, marksBand, hasMoved }
  const xOf = (event) => event.clientX - canvas.getBoundingClientRect().left;

  const drag = (event) => {
    const x = xOf(event);
    const before = pressed.get(event.pointerId);
    const other = [...pressed].find(([id]) => id !== event.pointerId)?.[1];
    pressed.set(event.pointerId, x);
    if (other !== undefined) {
      timeline.zoom(
        Math.max(Math.abs(x - other), 1) / Math.max(Math.abs(before - other), 1),
        other,
      );
    } else if (press.marksBand) {
      timeline.markBand([press.x, x]);
    } else {
      timeline.pan(before - x);
    }
  };

  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    pressed.set(event.pointerId, xOf(event));
    press = { x: xOf(event), marksBand: event.shiftKey, hasMoved: pressed.size > 1 };
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!pressed.has(event.pointerId)) {
      timeline.hover(event);
      return;
    }
    press.hasMoved ||= Math.abs(xOf(event) - press.x) >= LEAST_DRAG;
    if (press.hasMoved) {
      drag(event);
    }
  });
  canvas.addEventListener("pointerup", (event) => {
    if (!pressed.delete(event.pointerId)) {
      return;
    }
    if (!press.hasMoved) {
      timeline.selectAt(event);
    } else if (press.marksBand) {
      timeline.zoomToBand();
    }
  });
  canvas.addEventListener("pointercancel", (event) => {
    pressed.delete(event.pointerId);
    timeline.markBand(null);
  });
  canvas.addEventListener("pointerleave", () => timeline.hover(null));
  canvas.addEventListener("dblclick", (event) => timeline.zoomAt(event));

  // A touchpad's pinch arrives as scrolling with Ctrl. Plain scrolling is left to the page.
  const scroll = (event) => {
    if (event.ctrlKey || event.metaKey) {
      timeline.zoom(ZOOM_PER_SCROLLED_PIXEL ** -event.deltaY, xOf(event));
    } else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      timeline.pan(event.deltaX || event.deltaY);
    } else {
      return;
    }
    event.preventDefault();
  };
  canvas.addEventListener("wheel", scroll, { passive: false });
}

/** Listen to the keys that timeline.html lists. */
function listenToKeys(target, timeline) {
  const zoomIn = () => timeline.zoomAtSelection(ZOOM_STEP);
  const zoomOut = () => timeline.zoomAtSelection(1 / ZOOM_STEP);
  const actions = new Map([
    ["w", zoomIn],
    ["+", zoomIn],
    ["s", zoomOut],
    ["-", zoomOut],
    ["a", () => timeline.pan(-PAN_STEP * timeline.width)],
    ["d", () => timeline.pan(PAN_STEP * timeline.width)],
    ["arrowleft", () => timeline.moveSelection(alongTrack, -1)],
    ["arrowright", () => timeline.moveSelection(alongTrack, 1)],
    ["arrowup", () => timeline.moveSelection(acrossTracks, -1)],
    ["arrowdown", () => timeline.moveSelection(acrossTracks, 1)],
    ["f", () => timeline.zoomToSelection()],
    ["escape", () => timeline.select(null)],
  ]);
  target.addEventListener("keydown", (event) => {
    const action = actions.get(event.key.toLowerCase());
    if (action && !event.ctrlKey && !event.metaKey && !event.altKey) {
      event.preventDefault();
      action();
    }
  });
}

/** Let a press on the bar of the whole window put that time in the middle of the view. */
function listenToTheWhole(canvas, timeline) {
  const go = (event) => {
    if (event.buttons) {
      const [low, high] = timeline.job.window;
      const middle = low + (event.offsetX / canvas.clientWidth) * (high - low);
      timeline.show(middle - timeline.length / 2, middle + timeline.length / 2);
    }
  };
  canvas.addEventListener("pointerdown", go);
  canvas.addEventListener("pointermove", go);
}

// Where the timeline describes a thing: in a tip, in the selection's panel, and aloud.

const TIP_DISTANCE = 14; // pixels

/** Fill the tip, and put it beside the pointer on whichever side it fits. */
function showTip(tip, pointer, { title, facts }) {
  const brief = { ...facts, "Full name": "" };
  tip.replaceChildren(descriptionElement({ title, facts: brief }, LONGEST_IN_A_TIP));
  const offset = (at, size, room) =>
    at + TIP_DISTANCE + size <= room ? at + TIP_DISTANCE : Math.max(at - TIP_DISTANCE - size, 0);
  tip.style.left = `${offset(pointer.clientX, tip.offsetWidth, document.body.clientWidth)}px`;
  tip.style.top = `${offset(pointer.clientY, tip.offsetHeight, innerHeight)}px`;
}

/** The selected thing, with the panel that describes it. */
class SelectionPanel {
  thing = null;
  lit = []; // the highlighted kernels: the selected one, or all members of its call

  /** `announcer` is a live region. `onClose` is called by the panel's button. */
  constructor(job, panel, announcer, onClose) {
    Object.assign(this, { job, panel, announcer });
    this.button = element("button", { ariaLabel: "Clear the selection", onclick: onClose }, "×");
  }

  /** Have a screen reader say that. */
  announce(text) {
    this.announcer.textContent = text;
  }

  /** Select a thing, or with null nothing. */
  show(thing) {
    const hadThing = Boolean(this.thing);
    this.thing = thing;
    this.panel.hidden = !thing;
    this.lit = [];
    if (!thing) {
      this.announce(hadThing ? "Nothing is selected." : "");
      return;
    }
    const { rank, event } = thing;
    const members = event === NONE ? [] : this.job.membersOf(rank, event);
    this.lit = members.length || event === NONE ? members : [{ rank, event }];
    const description = describeThing(this.job, thing);
    const table = members.length ? [membersElement(members)] : [];
    this.panel.replaceChildren(descriptionElement(description), ...table, this.button);
    this.announce(spokenText(description));
  }
}

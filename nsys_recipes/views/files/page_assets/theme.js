// The colours of what scripts draw. They follow the system's theme, and are light on paper.
// `ink` is the text colour, under the key by which page.py names it in `themed`.

const LIGHT = {
  card: "#FFFFFF",
  ink: "#1F2937",
  muted: "#5B6472",
  palest: "#F1F3F7",
  empty: "#DDE2E9",
};
const DARK = {
  card: "#181E29",
  ink: "#E2E7EF",
  muted: "#9AA5B5",
  palest: "#252D3B",
  empty: "#394354",
};

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const printMedium = matchMedia("print");

// A browser announces printing before its styles change.
let isAboutToPrint = false;
addEventListener("beforeprint", () => (isAboutToPrint = true));
addEventListener("afterprint", () => (isAboutToPrint = false));

function isOnPaper() {
  return isAboutToPrint || printMedium.matches;
}

function theme() {
  return prefersDark.matches && !isOnPaper() ? DARK : LIGHT;
}

/** Call `redraw` whenever the theme or the medium changes. */
function onNewLook(redraw) {
  prefersDark.addEventListener("change", redraw);
  printMedium.addEventListener("change", redraw);
  addEventListener("beforeprint", redraw);
  addEventListener("afterprint", redraw);
}

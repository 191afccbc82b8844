// Elements are only ever made here, with text as text, so no name from a trace can become markup.

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function swatch(colour) {
  const made = element("span", { className: "nr-swatch" });
  made.style.backgroundColor = colour;
  return made;
}

function counted(number) {
  return number.toLocaleString("en-US");
}

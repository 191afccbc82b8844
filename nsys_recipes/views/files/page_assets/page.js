// Starts the page. The scripts before this one are joined with it into one module.

const { values: contents } = await unpacked(document.getElementById("contents"));
setUpTables(contents);
if (document.getElementById("timeline")) {
  new Timeline(document.getElementById("timeline"), await loadJob());
}
await drawFigures(contents);
document.body.dataset.ready = "";
